import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class BridgesStart extends BrokerCommand {
  static override summary = 'Start a stopped bridge'
  static override description = 'A bridge that is down reconnects at once. `bridges list` shows its state.'
  static override examples = ['<%= config.bin %> <%= command.id %> cloud']
  static override args = { name: Args.string({ description: 'The bridge', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(BridgesStart)
    const api = await this.connect(flags)
    this.report(flags, await api.call('bridges.start', args), ({ name, state }) => `Bridge ${name} is ${state}`)
  }
}
