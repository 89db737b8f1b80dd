import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderSession } from '../../src/ui/views/session.js'

export default class ClientsShow extends BrokerCommand {
  static override summary = 'Show one client: its connection, subscriptions, window, queue and last disconnect'
  static override description = 'If it is not connected, this says how it last disconnected, and exits 1.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> sensor-1',
    '<%= config.bin %> <%= command.id %> sensor-1 --json',
  ]
  static override args = { id: Args.string({ description: 'The client id', required: true, ignoreStdin: true }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ClientsShow)
    const api = await this.connect(flags)
    this.report(flags, await api.call('clients.show', { clientId: args.id }), renderSession)
  }
}
