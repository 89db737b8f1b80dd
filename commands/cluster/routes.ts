import { Flags } from '@oclif/core'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { ROUTE_COLUMNS } from '../../src/ui/views/cluster.js'

export default class ClusterRoutes extends ListCommand {
  static override summary = 'List each filter and the nodes that have subscribers to it'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --match plant/line1/temp',
  ]
  static override flags = {
    ...listFlags(['filter']),
    match: Flags.string({ helpValue: 'TOPIC', summary: 'Only the filters that match this topic' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(ClusterRoutes)
    await this.list(flags, 'cluster.routes', { sort: flags.sort, topic: flags.match }, ROUTE_COLUMNS, 'routes')
  }
}
