import { Args } from '@oclif/core'
import { dump } from 'js-yaml'
import { UserError } from '../../src/text/user-error.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { printableLines } from '../../src/ui/command/command.js'

export default class ConfigShow extends BrokerCommand {
  static override summary = 'Show the settings that a running broker has in force'
  static override description =
    "They have a config file's keys, with defaults filled in and secrets hidden. A key that is left out is unset. " +
    'An edit that is not reloaded yet, or that waits for a restart, does not show.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> limits.memory',
    '<%= config.bin %> <%= command.id %> bridges --json',
  ]
  static override args = {
    key: Args.string({ description: 'Only this key, such as limits or limits.memory', ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ConfigShow)
    const api = await this.connect(flags)
    let value: unknown = await api.call('config.settings', {})
    for (const key of args.key?.split('.') ?? []) {
      const here = typeof value === 'object' && value !== null ? (value as Record<string, unknown>) : {}
      if (!Object.hasOwn(here, key)) {
        const keys = Object.keys(here).slice(0, 40).join(', ')
        throw new UserError(
          `${args.key} is unset, or is not a key`,
          keys ? `In force at that level: ${keys}.` : undefined,
        )
      }
      value = here[key]
    }
    this.report(flags, value, () => printableLines(dump(value, { lineWidth: -1 }).trimEnd()))
  }
}
