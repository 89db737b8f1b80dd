import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class SubscriptionsRemove extends BrokerCommand {
  static override summary = 'Unsubscribe a session from a filter'
  static override examples = ["<%= config.bin %> <%= command.id %> dashboard 'plant/#'"]
  static override args = {
    id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }),
    filter: Args.string({ description: 'The filter, as it was subscribed', required: true, ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SubscriptionsRemove)
    const api = await this.connect(flags)
    const removed = await api.call('subscriptions.remove', { clientId: args.id, filter: args.filter })
    this.report(flags, removed, () => printable(`Unsubscribed ${args.id} from ${args.filter}`))
  }
}
