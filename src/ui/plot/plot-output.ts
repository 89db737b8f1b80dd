import chalk, { chalkStderr } from 'chalk'
import { extremesOf, Plot } from '../../observe/plot/plot.js'
import type { Point, PointPicker } from '../../observe/plot/points.js'
import type { TimeRange } from '../../observe/source/event-source.js'
import type { TraceLine } from '../../observe/trace/lines.js'
import { isoTime } from '../../text/phrases.js'
import { printable } from '../../text/printable.js'
import { jsonLine } from '../command/command.js'
import { csvRow } from '../layout/csv.js'
import { plural } from '../layout/format.js'
import { localDate, localTime, zoneOf } from '../layout/local-time.js'
import { fold, spread } from '../top/widgets/text.js'
import { renderChart } from './chart.js'

/** A live chart grows to this, or to the time of `--since`, and then moves on. */
const LIVE_WINDOW_MS = 10 * 60_000
const MIN_LIVE_MS = 20_000

interface PlotOutputOptions {
  title: string
  format: 'chart' | 'json' | 'csv'
  /** On the wall clock, where they were given. */
  range: Partial<TimeRange>
  count?: number
}

/** What `plot` makes of a decoded trace: rows of points as they come, or a chart. */
export class PlotOutput {
  readonly plot = new Plot()
  messages = 0
  points = 0
  /** When the live lines began. */
  private liveAt: number | undefined
  private lastAt = 0
  /** Earlier points have been let go. */
  private keptFrom = 0

  constructor(
    readonly picker: PointPicker,
    private readonly options: PlotOutputOptions,
  ) {}

  get done(): boolean {
    return this.points >= (this.options.count ?? Number.POSITIVE_INFINITY)
  }

  get header(): string {
    return this.options.format === 'csv' ? `${csvRow(['time', 'topic', 'field', 'value'])}\n` : ''
  }

  /** For a live plot that has no screen. */
  get liveNote(): string {
    const end = this.options.format === 'chart' ? 'stops, and prints the chart' : 'stops'
    return chalkStderr.dim(printable(`Plotting ${this.options.title}. Ctrl-C ${end}.`))
  }

  goLive(): void {
    this.liveAt = Date.now()
  }

  /** Returns the rows to print. */
  take(lines: TraceLine[]): string {
    let output = ''
    for (const line of lines) {
      if (this.done) break
      if (line.type === 'skipped') {
        const [time, until] = [this.lastAt || Date.now(), Math.max(this.lastAt, Date.now())].map(isoTime)
        this.plot.mark({ ...line, type: 'gap', reason: 'skipped', time, until })
      } else if (line.type !== 'message') this.plot.mark(line)
      else {
        const points = this.picker.take(line).slice(0, (this.options.count ?? Infinity) - this.points)
        this.messages++
        this.points += points.length
        this.lastAt = Date.parse(line.time)
        this.plot.add(line, points)
        if (this.options.format !== 'chart') for (const point of points) output += `${this.rowOf(point)}\n`
      }
    }
    return output
  }

  /** With `moving`, old points are let go, and the reasons for missing ones are shown. */
  chart(width: number, height: number, moving = false): string[] {
    const { plot, liveAt, options } = this
    const now = Math.max(Date.now(), this.lastAt)
    if (moving && liveAt !== undefined) {
      this.keptFrom = now - Math.max(LIVE_WINDOW_MS, liveAt - (options.range.since ?? liveAt))
      plot.dropBefore(this.keptFrom)
    }
    const range = this.rangeAt(now, moving)
    const zone = `${localDate(range.since)} ${localTime(range.since, range.since)} to ${localTime(range.until, range.since)} ${zoneOf(range.until)}`
    const heading = spread(
      chalk.bold(printable(options.title)),
      chalk.dim(width >= 70 ? zone : zoneOf(range.until)),
      width,
    )
    const notes = moving
      ? [...this.picker.notes().values()].flatMap((note) => fold(chalk.yellow(printable(note)), width))
      : []
    const lines = renderChart(plot, range, { width, height: height - 1 - notes.length })
    const waiting = chalk.dim(`Waiting for a value; ${plural(this.messages, 'message')} so far. Ctrl-C stops.`)
    return [heading, ...(lines.length > 0 ? lines : [waiting]), ...notes]
  }

  /** The time asked for, or else that of the points. Time before the recording began is left out. */
  private rangeAt(now: number, moving: boolean): TimeRange {
    const { plot, liveAt, options } = this
    const { first, last } = extremesOf([...plot.series.values()])
    const outside = (reason: string) => plot.gaps.find((gap) => gap.reason === reason)
    const [before, after] = [outside('not-started'), outside('ended')]
    const start = Math.max(
      options.range.since ?? Math.min(first, liveAt ?? first),
      before ? Date.parse(before.until) : 0,
      this.keptFrom,
    )
    const since = Math.min(start, first, now)
    if (liveAt !== undefined) return { since, until: moving ? Math.max(now, since + MIN_LIVE_MS) : now }
    const lastMark = plot.marks.reduce((latest, { kind, to }) => (kind === 'gap' ? latest : Math.max(latest, to)), last)
    return { since, until: Math.max(since, last, after ? Date.parse(after.time) : (options.range.until ?? lastMark)) }
  }

  private rowOf(point: Point): string {
    return this.options.format === 'json'
      ? jsonLine(point)
      : csvRow([point.time, point.topic, point.field, point.value])
  }
}
