import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { BAN_COLUMNS } from '../../src/ui/views/access.js'

export default class BansList extends ListCommand {
  static override summary = 'List the bans that are in force'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --sort newest --json',
  ]
  static override flags = listFlags(['name', 'newest'])

  async run(): Promise<void> {
    const { flags } = await this.parse(BansList)
    await this.list(flags, 'bans.list', { sort: flags.sort }, BAN_COLUMNS, 'bans')
  }
}
