import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { nameArg } from '../../src/ui/users/user-command.js'
import { unansweredNote } from '../../src/ui/views/access.js'

export default class UsersRemove extends BrokerCommand {
  static override summary = 'Remove a user, and disconnect its clients'
  static override description = 'Its stored sessions get no more messages. `sessions delete --user` ends them.'
  static override examples = ['<%= config.bin %> <%= command.id %> meter-17']
  static override args = { name: nameArg }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(UsersRemove)
    const api = await this.connect(flags)
    const removed = await api.call('users.remove', { username: args.name })
    this.report(flags, removed, () => `Removed the user ${printable(args.name)}`)
    if (removed.unanswered) this.printStatus(unansweredNote(removed.unanswered))
  }
}
