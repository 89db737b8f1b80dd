import { Flags } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { durationFlag } from '../../src/ui/command/duration-flag.js'
import { formatDuration } from '../../src/ui/layout/format.js'
import { banFlags, unansweredNote } from '../../src/ui/views/access.js'

export default class BansAdd extends BrokerCommand {
  static override summary = 'Disconnect a client, user or address range, and keep it out'
  static override description =
    'Wills are published, and persistent sessions stay. It replaces an earlier ban on the same.'
  static override examples = [
    "<%= config.bin %> <%= command.id %> --client meter-17 --for 1h --reason 'floods the uplink'",
    '<%= config.bin %> <%= command.id %> --address 203.0.113.0/24',
  ]
  static override flags = {
    ...banFlags,
    for: durationFlag({ summary: 'How long it lasts (default: until it is removed)' }),
    reason: Flags.string({ helpValue: 'TEXT', summary: 'Why, for the trace, the log and doctor' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(BansAdd)
    const { client, user, address, reason } = flags
    if (flags.for === 0) this.error('Leave --for out for a ban that does not end.')
    const api = await this.connect(flags)
    const forMs = flags.for && Math.ceil(flags.for)
    const ban = await api.call('bans.add', { client, user, address, reason, forMs })
    this.report(
      flags,
      ban,
      ({ by, name }) => `Banned the ${by} ${printable(name)}${forMs ? ` for ${formatDuration(forMs)}` : ''}`,
    )
    if (ban.unanswered) this.printStatus(unansweredNote(ban.unanswered))
  }
}
