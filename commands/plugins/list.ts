import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderPlugins } from '../../src/ui/views/plugins.js'

export default class PluginsList extends BrokerCommand {
  static override summary = 'List the plugins that the config names, with their hooks and errors'
  static override examples = ['<%= config.bin %> plugins list', '<%= config.bin %> plugins list --json']

  async run(): Promise<void> {
    const { flags } = await this.parse(PluginsList)
    this.report(flags, await (await this.connect(flags)).call('plugins.list', {}), renderPlugins)
  }
}
