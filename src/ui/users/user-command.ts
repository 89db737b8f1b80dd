import { Args, Flags } from '@oclif/core'
import type { ChangedUser } from '../../api/operations/access/users.js'
import { hashPassword } from '../../auth/password.js'
import { obtainPassword } from '../../auth/password-input.js'
import { printable } from '../../text/printable.js'
import { BrokerCommand } from '../command/broker-command.js'
import { unansweredNote } from '../views/access.js'

export const nameArg = Args.string({ description: 'The user name', required: true, ignoreStdin: true })

export const passwordFlags = {
  password: Flags.string({
    helpValue: 'TEXT',
    summary: 'Use this password. With - it is asked for, or read from standard input',
    exclusive: ['hash'],
  }),
  hash: Flags.string({ helpValue: 'HASH', summary: 'Use this hash of a password' }),
}

/** The base of the commands that change one user. */
export abstract class UserCommand extends BrokerCommand {
  /** Undefined if the broker is to make a password. */
  protected async hashOf({ password, hash }: { password?: string; hash?: string }): Promise<string | undefined> {
    if (password === undefined) return hash
    return hashPassword(await obtainPassword(password === '-' ? undefined : password, true))
  }

  /** Standard output gets only a password that was made, so that a script can take it. */
  protected reportUser(flags: { json?: boolean }, user: ChangedUser, done: string): void {
    const { username, password, hasPermits } = user
    if (flags.json) this.printJson(user)
    else this.printStatus(printable(password === undefined ? done : `${done}. This password is shown only now:`))
    if (!flags.json && password !== undefined) this.print(password)
    if (!hasPermits)
      this.printStatus(
        printable(
          `${username} may log in, but use no topic. Give it a role that has permits: \`hubctl users set-role\`.`,
        ),
      )
    if (user.unanswered) this.printStatus(unansweredNote(user.unanswered))
  }
}
