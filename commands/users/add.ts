import { Flags } from '@oclif/core'
import { nameArg, passwordFlags, UserCommand } from '../../src/ui/users/user-command.js'

export default class UsersAdd extends UserCommand {
  static override summary = 'Add a user, without editing the config'
  static override description =
    'With no password given, it makes one and prints it alone on standard output. The first user ends open access for good.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> meter-17 --role device',
    '<%= config.bin %> <%= command.id %> ann --role operator --password -',
  ]
  static override args = { name: nameArg }
  static override flags = {
    role: Flags.string({ helpValue: 'ROLE', summary: "One of the config's roles, which gives the user its permits" }),
    ...passwordFlags,
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(UsersAdd)
    const api = await this.connect(flags)
    const user = await api.call('users.add', { username: args.name, role: flags.role, hash: await this.hashOf(flags) })
    this.reportUser(flags, user, `Added the user ${args.name}`)
  }
}
