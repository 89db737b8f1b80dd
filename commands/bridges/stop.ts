import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class BridgesStop extends BrokerCommand {
  static override summary = "Close a bridge's link"
  static override description = 'Its messages keep queueing until `bridges start`, or until the broker restarts.'
  static override examples = ['<%= config.bin %> <%= command.id %> cloud']
  static override args = { name: Args.string({ description: 'The bridge', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(BridgesStop)
    const api = await this.connect(flags)
    this.report(flags, await api.call('bridges.stop', args), ({ name, state }) => `Bridge ${name} is ${state}`)
  }
}
