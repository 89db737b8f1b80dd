import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class ListenersRestart extends BrokerCommand {
  static override summary = "Disconnect a listener's clients and open its port again"
  static override examples = [
    '<%= config.bin %> <%= command.id %> tcp://0.0.0.0:1883',
    '<%= config.bin %> <%= command.id %> 1883',
  ]
  static override args = {
    listener: Args.string({ description: 'Its URL, or its port', required: true, ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ListenersRestart)
    const api = await this.connect(flags)
    this.report(flags, await api.call('listeners.restart', args), ({ url }) => `Listening on ${printable(url)}`)
  }
}
