import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderBridges } from '../../src/ui/views/bridges.js'

export default class BridgesList extends BrokerCommand {
  static override summary = 'List the bridges, with their state, backlog and last error'
  static override examples = ['<%= config.bin %> <%= command.id %>', '<%= config.bin %> <%= command.id %> --json']

  async run(): Promise<void> {
    const { flags } = await this.parse(BridgesList)
    const api = await this.connect(flags)
    this.report(flags, await api.call('bridges.list', {}), renderBridges)
  }
}
