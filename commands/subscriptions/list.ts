import { Flags } from '@oclif/core'
import { clusterFlag } from '../../src/ui/command/broker-command.js'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { SUBSCRIPTION_COLUMNS } from '../../src/ui/views/sessions.js'

export default class SubscriptionsList extends ListCommand {
  static override summary = 'List the subscriptions'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --client dashboard',
    '<%= config.bin %> <%= command.id %> --match plant/line1/temp',
  ]
  static override flags = {
    ...listFlags(['id', 'filter', 'qos']),
    cluster: clusterFlag,
    client: Flags.string({ helpValue: 'ID', summary: 'Only those of this session' }),
    match: Flags.string({ helpValue: 'TOPIC', summary: 'Only those that this topic matches' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(SubscriptionsList)
    const input = { sort: flags.sort, clientId: flags.client, topic: flags.match }
    await this.list(flags, 'subscriptions.list', input, SUBSCRIPTION_COLUMNS, 'subscriptions')
  }
}
