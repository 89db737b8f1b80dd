import { Args } from '@oclif/core'
import { nameArg, UserCommand } from '../../src/ui/users/user-command.js'

export default class UsersSetRole extends UserCommand {
  static override summary = "Change a user's role"
  static override description = 'Its clients stay connected, and have the new permits at once.'
  static override examples = ['<%= config.bin %> <%= command.id %> meter-17 gateway']
  static override args = {
    name: nameArg,
    role: Args.string({ description: "One of the config's roles", required: true, ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(UsersSetRole)
    const api = await this.connect(flags)
    const user = await api.call('users.set-role', { username: args.name, role: args.role })
    this.reportUser(flags, user, `${args.name} now has the role ${args.role}`)
  }
}
