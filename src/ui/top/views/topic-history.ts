import { setTimeout as delay } from 'node:timers/promises'
import chalk from 'chalk'
import type { ApiClient } from '../../../api/client/client.js'
import { PayloadStage } from '../../../observe/payloads/payload-stage.js'
import { extremesOf, Plot } from '../../../observe/plot/plot.js'
import { PointPicker } from '../../../observe/plot/points.js'
import { type MessageLine, type TraceLine, wasPublished } from '../../../observe/trace/lines.js'
import { differences } from '../../../payload/differences.js'
import { documentOf, WHOLE } from '../../../payload/fields.js'
import type { Value } from '../../../payload/value.js'
import { printable } from '../../../text/printable.js'
import { decoderOptions } from '../../command/payload-flags.js'
import { formatDuration } from '../../layout/format.js'
import { renderChart } from '../../plot/chart.js'
import { clip } from '../widgets/text.js'

/** The cursor may only be passing this topic. */
const START_DELAY_MS = 150
const LOOK_BACK_MS = 24 * 3_600_000
const PAST_MESSAGES = 500
const MAX_RATE = 100
const MAX_CHANGES = 50
const MAX_VALUE_COLUMNS = 40
const DRAW_MS = 250

const valueText = (value: Value | undefined): string =>
  clip(printable(JSON.stringify(value).slice(0, 200)), MAX_VALUE_COLUMNS)

/** One topic's recent and live messages, for its chart and for what changed in its payload. */
export class TopicHistory {
  latest: MessageLine | undefined
  private previous: MessageLine | undefined
  private readonly plot = new Plot()
  private readonly picker: PointPicker

  constructor(readonly topic: string) {
    this.picker = new PointPicker(topic, [])
  }

  /** Runs until the signal aborts, or a recording ends. */
  async follow(api: ApiClient, endsAt: number, signal: AbortSignal, redraw: (delay: number) => void): Promise<void> {
    await delay(START_DELAY_MS)
    if (signal.aborted) return
    const stage = new PayloadStage({}, await decoderOptions({}, api))
    const past = { since: new Date(endsAt - LOOK_BACK_MS).toISOString(), limit: PAST_MESSAGES }
    const options = { filters: [this.topic], ...past, maxRate: MAX_RATE, connections: true, context: true }
    for await (const lines of api.batches('trace', options, signal)) {
      for (const line of await stage.take(lines)) this.take(line)
      redraw(DRAW_MS)
    }
  }

  chart(now: number, width: number, height: number): string[] {
    const { first, last } = extremesOf([...this.plot.series.values()])
    return first < last ? renderChart(this.plot, { since: first, until: Math.max(now, last) }, { width, height }) : []
  }

  /** What changed between the last two payloads. */
  changes(): string[] {
    const { previous, latest } = this
    if (previous === undefined || latest === undefined) return []
    const title = chalk.dim(`changed in ${formatDuration(Date.parse(latest.time) - Date.parse(previous.time))}:`)
    const [before, after] = [documentOf(previous), documentOf(latest)]
    if (before === undefined || after === undefined) {
      if (previous.payload === undefined || latest.payload === undefined) return []
      return [`${title} ${previous.payload === latest.payload ? 'nothing' : 'the bytes'}`]
    }
    // Sparkplug data has only the metrics that changed.
    const found = differences(before, after).filter(({ after }) => latest.format !== 'sparkplug' || after !== undefined)
    const lines = found.slice(0, MAX_CHANGES).map(({ path, before, after }) => {
      const name = path === WHOLE ? '' : `${printable(path)} `
      if (before === undefined) return chalk.green(`+ ${name}${valueText(after)}`)
      if (after === undefined) return chalk.red(`- ${name}${valueText(before)}`)
      return `${name}${chalk.dim(`${valueText(before)} →`)} ${chalk.yellow(valueText(after))}`
    })
    const more = found.length > MAX_CHANGES ? [`and ${found.length - MAX_CHANGES} more`] : []
    return [`${title} ${[...lines, ...more].join(chalk.dim(', ')) || 'nothing'}`]
  }

  private take(line: TraceLine): void {
    if (line.type === 'skipped') this.latest = this.previous = undefined
    if (line.type !== 'message') return this.plot.mark(line)
    if (line.topic !== this.topic || !wasPublished(line)) return
    this.plot.add(line, this.picker.take(line))
    this.previous = this.latest
    this.latest = line
  }
}
