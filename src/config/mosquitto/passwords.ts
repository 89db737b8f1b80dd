import { knownHash } from '../../auth/password.js'
import type { Diagnostic } from '../diagnostic.js'
import { notCarried, readLines, trim } from './lines.js'

const NEW_HASH = 'Add a principal with a hash from `hubctl hash-password`.'

/** The hash of each user in a `mosquitto_passwd` file. */
export function readPasswords(file: string, findings: Diagnostic[]): Map<string, string> {
  const hashes = new Map<string, string>()
  const seen = new Set<string>()
  for (const line of readLines(file)) {
    const [username, hash] = line.text.split(':').map(trim)
    if (!username || hash === undefined) findings.push(notCarried(line, 'this line is not USER:HASH', NEW_HASH))
    else if (seen.has(username)) {
      hashes.delete(username)
      findings.push(notCarried(line, `${username} is not carried over: it is in the file twice`, NEW_HASH))
    } else if (knownHash(hash)?.kind === 'mosquitto') hashes.set(username, hash)
    else findings.push(notCarried(line, `${username} is not carried over: its hash is not $6$ or $7$`, NEW_HASH))
    seen.add(username)
  }
  return hashes
}
