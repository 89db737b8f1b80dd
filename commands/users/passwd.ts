import { nameArg, passwordFlags, UserCommand } from '../../src/ui/users/user-command.js'

export default class UsersPasswd extends UserCommand {
  static override summary = "Change a user's password, and disconnect its clients"
  static override description = 'With no password given, it makes one and prints it alone on standard output.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> meter-17',
    '<%= config.bin %> <%= command.id %> ann --password -',
  ]
  static override args = { name: nameArg }
  static override flags = passwordFlags

  async run(): Promise<void> {
    const { args, flags } = await this.parse(UsersPasswd)
    const api = await this.connect(flags)
    const user = await api.call('users.passwd', { username: args.name, hash: await this.hashOf(flags) })
    this.reportUser(flags, user, `Changed the password of ${args.name}`)
  }
}
