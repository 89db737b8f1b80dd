import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { printableLines } from '../../src/ui/command/command.js'

export default class PluginsCall extends BrokerCommand {
  static override summary = 'Run an operation that a plugin added'
  static override description =
    'Further words are passed to it; put -- before any that start with a dash. `plugins list` shows the operations.'
  static override examples = ['<%= config.bin %> plugins call counter reset plant/temp']
  static override strict = false
  static override args = {
    name: Args.string({ required: true, ignoreStdin: true, description: "The plugin's name in the config" }),
    operation: Args.string({ required: true, ignoreStdin: true, description: "The operation's name" }),
  }

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(PluginsCall)
    const [name, operation, ...args] = argv as string[]
    const { result } = await (await this.connect(flags)).call('plugins.call', { name, operation, args })
    if (flags.json) this.printJson(result)
    else if (result !== null)
      this.print(printableLines(typeof result === 'string' ? result : JSON.stringify(result, undefined, 2)))
  }
}
