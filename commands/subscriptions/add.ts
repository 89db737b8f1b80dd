import { Args, Flags } from '@oclif/core'
import type { QoS } from '../../src/mqtt/packet.js'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class SubscriptionsAdd extends BrokerCommand {
  static override summary = 'Subscribe a session to a filter'
  static override description =
    'The session must exist. It gets the retained messages that match, as if it had subscribed itself.'
  static override examples = ["<%= config.bin %> <%= command.id %> dashboard 'plant/#' --qos 1"]
  static override args = {
    id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }),
    filter: Args.string({ description: 'The topic filter', required: true, ignoreStdin: true }),
  }
  static override flags = {
    qos: Flags.integer({
      char: 'q',
      min: 0,
      max: 2,
      default: 0,
      helpValue: '0|1|2',
      summary: 'The highest QoS to deliver with',
    }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SubscriptionsAdd)
    const api = await this.connect(flags)
    const added = await api.call('subscriptions.add', { clientId: args.id, filter: args.filter, qos: flags.qos as QoS })
    if (added.trusted) this.printStatus("This filter goes beyond the session's permits, which will not apply to it.")
    this.report(flags, added, () => printable(`Subscribed ${args.id} to ${args.filter} with QoS ${added.qos}`))
  }
}
