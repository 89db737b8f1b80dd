import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderPluginState } from '../../src/ui/views/plugins.js'

export default class PluginsUnload extends BrokerCommand {
  static override summary = 'Unload a plugin'
  static override description =
    'Clients that it let in are disconnected. It comes back with a restart, or a reload that changes its entry.'
  static override examples = ['<%= config.bin %> plugins unload audit-log']
  static override args = { name: Args.string({ required: true, description: 'Its name in the config' }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(PluginsUnload)
    this.report(flags, await (await this.connect(flags)).call('plugins.unload', args), renderPluginState)
  }
}
