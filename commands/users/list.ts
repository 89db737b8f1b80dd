import { Flags } from '@oclif/core'
import { ListCommand, listFlags } from '../../src/ui/command/list-command.js'
import { USER_COLUMNS } from '../../src/ui/views/access.js'

export default class UsersList extends ListCommand {
  static override summary = 'List the users that were added or imported'
  static override description = "`config show` has the config's principals."
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --role device --json',
  ]
  static override flags = {
    ...listFlags(['name', 'role', 'newest']),
    role: Flags.string({ helpValue: 'ROLE', summary: 'Only those with this role' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(UsersList)
    await this.list(flags, 'users.list', { sort: flags.sort, role: flags.role }, USER_COLUMNS, 'users')
  }
}
