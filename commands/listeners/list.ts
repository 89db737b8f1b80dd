import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderListeners } from '../../src/ui/views/status.js'

export default class ListenersList extends BrokerCommand {
  static override summary = 'List the ports that clients connect to'
  static override examples = ['<%= config.bin %> <%= command.id %>', '<%= config.bin %> <%= command.id %> --json']

  async run(): Promise<void> {
    const { flags } = await this.parse(ListenersList)
    const api = await this.connect(flags)
    this.report(flags, await api.call('listeners.list', {}), renderListeners)
  }
}
