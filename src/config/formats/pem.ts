import { createPrivateKey, type KeyObject, X509Certificate } from 'node:crypto'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { UserError } from '../../text/user-error.js'
import { readTextFile } from './text-file.js'

/**
 * Removes indentation and blank lines, because OpenSSL skips an indented block, and stops at a blank line within one.
 */
export function readPem(path: string): string {
  const lines = filesAt(path).flatMap((file) => readTextFile(file).split(/[\r\n]/))
  return lines.flatMap((line) => (line.trim() === '' ? [] : `${line.trim()}\n`)).join('')
}

/** A folder stands for the certificates that `openssl rehash` has named in it. */
function filesAt(path: string): string[] {
  let names: string[]
  try {
    names = readdirSync(path)
  } catch {
    return [path]
  }
  return names.filter((name) => /^[\da-f]{8}\.\d+$/.test(name)).map((name) => join(path, name))
}

const blocksIn = (text: string, label: string): string[] =>
  text.split(/(?=-----BEGIN )/).filter((block) => block.startsWith(`-----BEGIN ${label}`))

/** One list an item, because Node reads only the first of a text. */
export function revocationListsIn(text: string, what: string): string[] {
  const blocks = blocksIn(text, 'X509 CRL')
  if (blocks.length > 0) return blocks
  throw new UserError(`${what} holds no PEM revocation list`, 'It should hold a BEGIN X509 CRL block.')
}

export function certificatesIn(text: string, what: string): X509Certificate[] {
  const blocks = blocksIn(text, 'CERTIFICATE')
  if (blocks.length === 0) {
    throw new UserError(`${what} holds no PEM certificate`, 'It should hold a BEGIN CERTIFICATE block.')
  }
  try {
    return blocks.map((block) => new X509Certificate(block))
  } catch {
    throw new UserError(`${what} holds a certificate that is damaged or cut short`)
  }
}

export function privateKeyIn(text: string, what: string): KeyObject {
  if (/^(-----BEGIN |Proc-Type: 4,)ENCRYPTED/m.test(text)) {
    throw new UserError(`${what} is encrypted`, 'Take the passphrase off: openssl pkey -in FILE -out NEW_FILE')
  }
  try {
    return createPrivateKey(text)
  } catch {
    throw new UserError(`${what} holds no whole PEM private key`)
  }
}
