import { Args } from '@oclif/core'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { RETAINED_COLUMNS } from '../../src/ui/views/messages.js'

export default class RetainedList extends ListCommand {
  static override summary = 'List retained messages, each with its writer, age and replays'
  static override description =
    'REPLAYS counts how often a new subscription has been sent the message since the broker started.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    "<%= config.bin %> <%= command.id %> 'cmnd/#' --sort replays",
    "<%= config.bin %> <%= command.id %> '$SYS/#'",
  ]
  static override args = {
    filter: Args.string({ description: 'Only topics that this filter matches', ignoreStdin: true }),
  }
  static override flags = { ...listFlags(['topic', 'size', 'replays', 'newest']) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedList)
    await this.list(
      flags,
      'retained.list',
      { filter: args.filter, sort: flags.sort },
      RETAINED_COLUMNS,
      'retained messages',
    )
  }
}
