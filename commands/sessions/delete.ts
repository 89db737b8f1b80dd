import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { plural } from '../../src/ui/layout/format.js'

export default class SessionsDelete extends BrokerCommand {
  static override summary = 'End a session, with its connection, subscriptions and queued messages'
  static override examples = ['<%= config.bin %> <%= command.id %> old-dashboard']
  static override args = { id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SessionsDelete)
    const api = await this.connect(flags)
    const deleted = await api.call('sessions.delete', { clientId: args.id })
    const lost = `${plural(deleted.subscriptions, 'subscription')} and ${plural(deleted.queued + deleted.inflight, 'waiting message')}`
    this.report(flags, deleted, () => `Deleted the session ${printable(args.id)}, with ${lost}`)
  }
}
