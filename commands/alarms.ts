import { Flags } from '@oclif/core'
import { NoAnswer } from '../src/api/protocol.js'
import { BrokerCommand, clusterFlag } from '../src/ui/command/broker-command.js'
import { renderAlarms } from '../src/ui/views/monitoring.js'

export default class Alarms extends BrokerCommand {
  static override summary = 'Show the active alarms'
  static override description = 'An alarm warns of a limit before it is reached, and clears by itself.'
  static override examples = ['<%= config.bin %> alarms', '<%= config.bin %> alarms --all --json']
  static override flags = {
    all: Flags.boolean({ summary: 'Also show recently cleared alarms' }),
    cluster: clusterFlag,
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Alarms)
    const { active, cleared, unanswered } = await (await this.connect(flags)).call('alarms', { cluster: flags.cluster })
    this.report(flags, flags.all ? [...active, ...cleared] : active, renderAlarms)
    if (unanswered?.length) throw new NoAnswer(unanswered)
  }
}
