import { Args, Flags } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { plural } from '../../src/ui/layout/format.js'

const describeLoss = (subscriptions: number, messages: number): string =>
  `${plural(subscriptions, 'subscription')} and ${plural(messages, 'waiting message')}`

export default class SessionsDelete extends BrokerCommand {
  static override summary = 'End a session, with its connection, subscriptions and queued messages'
  static override description =
    "With --user it ends that user's sessions on every node, which frees their client ids for other users. " +
    '`sessions list --user` shows them first.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> old-dashboard',
    '<%= config.bin %> <%= command.id %> --user shared --offline',
  ]
  static override args = { id: Args.string({ description: 'The client id', ignoreStdin: true }) }
  static override flags = {
    user: Flags.string({ helpValue: 'NAME', summary: 'Every session of this user, or only ID if that is given' }),
    offline: Flags.boolean({ summary: 'Spare the clients that are connected', dependsOn: ['user'] }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SessionsDelete)
    const { user, offline } = flags
    if (args.id === undefined && user === undefined) this.error('Give a client id, or --user NAME.')
    const api = await this.connect(flags)
    if (user === undefined) {
      const clientId = args.id as string
      const deleted = await api.call('sessions.delete', { clientId })
      const lost = describeLoss(deleted.subscriptions, deleted.queued + deleted.inflight)
      return this.report(flags, deleted, () => `Deleted the session ${printable(clientId)}, with ${lost}`)
    }
    const result = await api.call('sessions.delete-of-user', { username: user, clientId: args.id, offline })
    if (result.deleted === 0)
      throw new UserError(`${user} has no such session`, '`hubctl sessions list` shows the users.')
    const lost = describeLoss(result.subscriptions, result.messages)
    this.report(flags, result, () => `Deleted ${plural(result.deleted, 'session')} of ${printable(user)}, with ${lost}`)
  }
}
