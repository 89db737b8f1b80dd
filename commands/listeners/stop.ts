import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class ListenersStop extends BrokerCommand {
  static override summary = "Close a listener's port and disconnect its clients"
  static override description = 'It stays closed until `listeners restart`, or until the broker restarts.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> tcp://0.0.0.0:1883',
    '<%= config.bin %> <%= command.id %> 1883',
  ]
  static override args = {
    listener: Args.string({ description: 'Its URL, or its port', required: true, ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ListenersStop)
    const api = await this.connect(flags)
    this.report(flags, await api.call('listeners.stop', args), ({ url }) => `Stopped ${printable(url)}`)
  }
}
