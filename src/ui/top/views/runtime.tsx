import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { ResultOf } from '../../../api/client/operation-types.js'
import { formatBytes, formatCount, formatDuration, plural } from '../../layout/format.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { gauge } from '../widgets/charts.js'
import { inside, Panel } from '../widgets/panel.js'
import { Charts, type Series } from '../widgets/series.js'
import { dotted, fit } from '../widgets/text.js'

const KEPT_REPORTS = 240
const FACT_ROWS = 8

type RuntimeResult = ResultOf<'status.runtime'>

/** The broker's process. CPU and lag come from the broker's history; the rest is sampled while this view is shown. */
export class RuntimeView implements View {
  readonly title = 'Runtime'
  private history: ResultOf<'metrics.history'> = []
  private reports: RuntimeResult[] = []
  private sampledFor: AbortSignal | undefined

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    if (!refresh) return
    const [report, history] = await Promise.all([
      api.call('status.runtime', {}, signal),
      api.call('metrics.history', {}, signal),
    ])
    // Samples from an earlier visit are dropped, or the chart would hide the gap.
    this.reports = [...(this.sampledFor === signal ? this.reports.slice(-KEPT_REPORTS) : []), report]
    this.sampledFor = signal
    this.history = history
  }

  bindings(): KeyBinding[] {
    return []
  }

  draw({ width, height }: PaneSize): ReactNode {
    const { history, reports } = this
    const report = reports.at(-1)
    const series: Series[] = [
      {
        name: 'CPU',
        values: history.map(({ cpuPercent }) => cpuPercent),
        format: (value) => `${Math.round(value)}%`,
        paint: chalk.green,
      },
      { name: 'Loop lag', values: history.map(({ lagMs }) => lagMs), format: formatDuration, paint: chalk.yellow },
      { name: 'Heap', values: reports.map(({ memory }) => memory.heapUsed), format: formatBytes, paint: chalk.cyan },
      {
        name: 'GC pauses',
        values: reports.slice(1).map(({ gc }, at) => gc.totalMs - reports[at].gc.totalMs),
        format: formatDuration,
        paint: chalk.magenta,
      },
    ]
    const facts = { width, height: FACT_ROWS + 1 }
    const note =
      report && chalk.dim(dotted(`hubctl ${this.context.status.version}`, `Node ${report.node}`, `pid ${report.pid}`))
    return (
      <>
        <Charts width={width} height={height - facts.height} series={series} />
        <Panel
          {...facts}
          title="Process"
          note={note}
          lines={report ? this.factLines(report, inside(facts).width - 1) : []}
        />
      </>
    )
  }

  private factLines(
    { cpu, memory, gc, eventLoop, descriptors: { open, limit } }: RuntimeResult,
    width: number,
  ): string[] {
    const { storage } = this.context.status
    const level = (used: number, most: number, format: (value: number) => string): string =>
      `${fit(`${format(used)} of ${format(most)}`, 24)}${gauge(used, most, width - 37)}`
    const load = cpu.load.map((average) => average.toFixed(2)).join(' ')
    const facts = {
      cpu: dotted(
        `${formatDuration(1000 * cpu.userSeconds)} user`,
        `${formatDuration(1000 * cpu.systemSeconds)} system`,
        `load ${load} on ${plural(cpu.cores, 'core')}`,
      ),
      memory: dotted(`${formatBytes(memory.rss)} resident`, `${formatBytes(memory.external)} in buffers`),
      gc: dotted(
        plural(gc.count, 'run'),
        `${formatDuration(gc.totalMs)} in all`,
        `longest ${formatDuration(gc.longestMs)}`,
      ),
      'loop lag': `${formatDuration(eventLoop.worstLagMs)} at worst in the last minute`,
      heap: level(memory.heapUsed, memory.heapLimit, formatBytes),
      descriptors:
        open === undefined ? 'unknown here' : limit ? level(open, limit, formatCount) : `${formatCount(open)} open`,
      storage: level(storage.bytes, storage.max, formatBytes),
    }
    return Object.entries(facts).map(([label, text]) => `${chalk.dim(label.padEnd(13))}${text}`)
  }
}
