import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { banFlags, unansweredNote } from '../../src/ui/views/access.js'

export default class BansRemove extends BrokerCommand {
  static override summary = 'Lift a ban'
  static override examples = ['<%= config.bin %> <%= command.id %> --client meter-17']
  static override flags = banFlags

  async run(): Promise<void> {
    const { flags } = await this.parse(BansRemove)
    const { client, user, address } = flags
    const api = await this.connect(flags)
    const lifted = await api.call('bans.remove', { client, user, address })
    this.report(flags, lifted, ({ by, name }) => `Lifted the ban on the ${by} ${printable(name)}`)
    if (lifted.unanswered) this.printStatus(unansweredNote(lifted.unanswered))
  }
}
