import { Flags } from '@oclif/core'
import { clusterFlag } from '../../src/ui/command/broker-command.js'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { clientColumns, SESSION_SORTS } from '../../src/ui/views/sessions.js'

export default class ClientsList extends ListCommand {
  static override summary = 'List the connected clients'
  static override description =
    "IN counts a client's publishes and OUT its deliveries. WINDOW is its unacknowledged deliveries and their limit."
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --busiest --limit 10',
    '<%= config.bin %> <%= command.id %> --user sensor --json',
    '<%= config.bin %> <%= command.id %> --cluster',
  ]
  static override flags = {
    ...listFlags(SESSION_SORTS),
    cluster: clusterFlag,
    user: Flags.string({ helpValue: 'NAME', summary: 'Only those of this user' }),
    busiest: Flags.boolean({
      summary: 'Measure for a second, and put the fastest publishers first',
      exclusive: ['sort'],
    }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(ClientsList)
    const sort = flags.busiest ? 'rate' : flags.sort
    const measure = sort === 'rate'
    await this.list(flags, 'clients.list', { sort, user: flags.user, measure }, clientColumns(measure), 'clients')
  }
}
