import { createInterface } from 'node:readline'
import { UserError } from '../../text/user-error.js'

/** Asks on standard error. Unless the answer is yes, throws a UserError with the message `otherwise`. */
export async function confirm(question: string, otherwise: string): Promise<void> {
  if (!process.stdin.isTTY)
    throw new UserError(`${otherwise}: there is no terminal to ask on`, 'Add --yes to go ahead.')
  const prompt = createInterface({ input: process.stdin, output: process.stderr })
  const answer = await new Promise<string>((resolve) => {
    prompt.once('close', () => resolve('')).question(`${question} [y/N] `, resolve)
  })
  prompt.close()
  if (!/^y(es)?$/i.test(answer.trim())) throw new UserError(otherwise)
}
