import { Args, Flags } from '@oclif/core'
import { clusterFlag } from '../../src/ui/command/broker-command.js'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { TOPIC_COLUMNS } from '../../src/ui/views/messages.js'

export default class TopicsList extends ListCommand {
  static override summary = 'List recent topics, each with its last publisher, value, count and rate'
  static override description =
    'The broker remembers up to 32,768 topics, since it started. UNMATCHED counts messages that nobody had subscribed to.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    "<%= config.bin %> <%= command.id %> 'plant/#'",
    '<%= config.bin %> <%= command.id %> --busiest --limit 10',
  ]
  static override args = {
    filter: Args.string({ description: 'Only topics that this filter matches', ignoreStdin: true }),
  }
  static override flags = {
    ...listFlags(['topic', 'rate', 'count', 'size', 'newest']),
    cluster: clusterFlag,
    busiest: Flags.boolean({ summary: 'Put the highest rates first', exclusive: ['sort'] }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(TopicsList)
    const input = { filter: args.filter, sort: flags.busiest ? 'rate' : flags.sort }
    await this.list(flags, 'topics.list', input, TOPIC_COLUMNS, 'topics')
  }
}
