import { knownHash } from '../../../auth/password.js'
import type { Findings } from '../findings.js'
import { type Place, readLines, trim } from '../lines.js'

/** How one user logs in. Without a hash, it cannot. */
export interface Login {
  at: Place
  hash?: string
  clientId?: string
}

const NEW_HASH = 'Add a principal with a hash from `hubctl hash-password`.'

/** The hash, if it is of a kind that Mosquitto and hubctl both check. */
export function usableHash(hash: string, username: string, at: Place, findings: Findings): string | undefined {
  if (/^\$(6|7|argon2id|2[aby])\$/.test(hash) && knownHash(hash)) return hash
  findings.leftOut(at, `the user ${username}`, 'its password is not a $6$, $7$, Argon2id or bcrypt hash', NEW_HASH)
  return undefined
}

/** The users of a `mosquitto_passwd` file. */
export function readPasswords(file: string, findings: Findings): Map<string, Login> {
  const logins = new Map<string, Login>()
  for (const at of readLines(file)) {
    const [username, hash] = at.text.split(':').map(trim)
    if (!username || hash === undefined) findings.leftOut(at, 'this line', 'it is not USER:HASH', NEW_HASH)
    else if (logins.has(username)) {
      logins.set(username, { at })
      findings.leftOut(at, `the user ${username}`, 'it is in the file twice', NEW_HASH)
    } else logins.set(username, { at, hash: usableHash(hash, username, at, findings) })
  }
  return logins
}
