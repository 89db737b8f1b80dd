import { Args, Flags } from '@oclif/core'
import chalk from 'chalk'
import { DEFAULT_CONFIG_FILE, diagnoseConfig, findConfigFile } from '../src/config/load.js'
import { HubCommand } from '../src/ui/command/command.js'
import { renderValidation } from '../src/ui/views/diagnostics.js'

export default class ValidateConfig extends HubCommand {
  static override summary = 'Check a config, and report every problem with its line and a fix'
  static override description = 'This is the check that serve and reload run. It exits 1 if there is an error.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> edge.yml --strict --json',
  ]
  static override args = { file: Args.string({ description: 'The config (default: ./hubctl.yml)', ignoreStdin: true }) }
  static override flags = {
    config: Flags.string({ char: 'c', helpValue: 'FILE', summary: 'Another way to give FILE' }),
    strict: Flags.boolean({ summary: 'Fail on warnings too' }),
    json: Flags.boolean({ summary: 'Print the result as JSON' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ValidateConfig)
    const result = diagnoseConfig(findConfigFile(args.file ?? flags.config) ?? DEFAULT_CONFIG_FILE, flags.strict)
    if (flags.json) this.printJson(result)
    else this.print(renderValidation(result, chalk))
    if (!result.valid) process.exitCode = 1
  }
}
