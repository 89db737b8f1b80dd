import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderPluginState } from '../../src/ui/views/plugins.js'

export default class PluginsLoad extends BrokerCommand {
  static override summary = 'Load a plugin that the config names'
  static override description =
    'Its file is read again. If it is loaded already, the new one takes over, or the old one stays if the new one fails.'
  static override examples = ['<%= config.bin %> plugins load audit-log']
  static override args = { name: Args.string({ required: true, description: 'Its name in the config' }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(PluginsLoad)
    this.report(flags, await (await this.connect(flags)).call('plugins.load', args), renderPluginState)
  }
}
