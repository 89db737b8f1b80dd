import { createInterface } from 'node:readline'
import { Writable } from 'node:stream'
import { UserError } from '../text/user-error.js'

/** The most that an MQTT client can send. */
const MAX_PASSWORD_BYTES = 65_535
const NEWLINE = 0x0a

/** Takes the password from the argument, else from a hidden prompt, else from the first line of standard input. */
export async function obtainPassword(argument: string | undefined, confirm: boolean): Promise<Buffer> {
  const password = Buffer.from(argument ?? (await (process.stdin.isTTY ? prompt(confirm) : firstLine())))
  if (password.length === 0) {
    throw new UserError('the password is empty', 'Give it as an argument, at the prompt or on standard input.')
  }
  if (password.length > MAX_PASSWORD_BYTES) {
    throw new UserError(`the password is longer than ${MAX_PASSWORD_BYTES} bytes, which no MQTT client can send`)
  }
  if (/^[ \t]|[ \t]$/.test(password.toString('latin1'))) {
    process.stderr.write('The password begins or ends with a space, which counts as part of it.\n')
  }
  return password
}

/** Read as bytes, because an MQTT password need not be text. */
async function firstLine(): Promise<Buffer> {
  let bytes = Buffer.alloc(0)
  for await (const chunk of process.stdin) {
    bytes = Buffer.concat([bytes, chunk])
    if (bytes.includes(NEWLINE) || bytes.length > 2 * MAX_PASSWORD_BYTES) break
  }
  const [line] = bytes.toString('latin1').split(/\r?\n|\r$/, 1)
  return Buffer.from(line.replace(/^\xef\xbb\xbf/, ''), 'latin1')
}

async function prompt(confirm: boolean): Promise<string> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() })
  const terminal = createInterface({ input: process.stdin, output: nowhere, terminal: true, historySize: 0 })
  const lines = terminal[Symbol.asyncIterator]()
  const ask = async (question: string): Promise<string> => {
    process.stderr.write(question)
    const { value, done } = await lines.next()
    process.stderr.write('\n')
    if (done) throw new UserError('cancelled')
    return value
  }
  try {
    const password = await ask('Password: ')
    if (confirm && password !== '' && (await ask('Again: ')) !== password) throw new UserError('the passwords differ')
    return password
  } finally {
    terminal.close()
  }
}
