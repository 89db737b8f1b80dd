import { Args, Flags } from '@oclif/core'
import { UserError } from '../src/text/user-error.js'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { renderMetrics } from '../src/ui/views/monitoring.js'

export default class Metrics extends BrokerCommand {
  static override summary = "Show the broker's stats and metrics"
  static override description = 'A stat is a current value. A metric is a counter since the broker started.'
  static override examples = [
    '<%= config.bin %> metrics',
    '<%= config.bin %> metrics drops',
    '<%= config.bin %> metrics --json',
    '<%= config.bin %> metrics --prometheus',
  ]
  static override args = { text: Args.string({ description: 'Show only the names that contain this' }) }
  static override flags = {
    prometheus: Flags.boolean({ summary: "Print them all in Prometheus's text format", exclusive: ['json'] }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Metrics)
    const { text = '' } = args
    if (flags.prometheus && text !== '') this.error('--prometheus prints everything, so it takes no TEXT')
    const api = await this.connect(flags)
    if (flags.prometheus) return this.print((await api.call('prometheus', {})).trimEnd())
    const { stats, metrics } = await api.call('metrics', {})
    const chosen = (values: Record<string, number>): Record<string, number> =>
      Object.fromEntries(Object.entries(values).filter(([name]) => name.includes(text.toLowerCase())))
    const shown = { stats: chosen(stats), metrics: chosen(metrics) }
    if (Object.keys({ ...shown.stats, ...shown.metrics }).length === 0)
      throw new UserError(`No stat or metric has "${text}" in its name`, 'hubctl metrics shows them all.')
    this.report(flags, shown, renderMetrics)
  }
}
