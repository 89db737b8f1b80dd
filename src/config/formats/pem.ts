import { createPrivateKey, type KeyObject, X509Certificate } from 'node:crypto'
import { UserError } from '../../text/user-error.js'
import { readTextFile } from './text-file.js'

/**
 * Removes indentation and blank lines, because OpenSSL skips an indented block, and stops at a blank line within one.
 */
export function readPem(path: string): string {
  const lines = readTextFile(path).split(/[\r\n]/)
  return lines.flatMap((line) => (line.trim() === '' ? [] : `${line.trim()}\n`)).join('')
}

export function certificatesIn(text: string, what: string): X509Certificate[] {
  const blocks = text.split(/(?=-----BEGIN )/).filter((block) => block.startsWith('-----BEGIN CERTIFICATE'))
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
