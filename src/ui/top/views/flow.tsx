import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { TraceOptions } from '../../../observe/trace/lines.js'
import { parseWhere } from '../../../observe/trace/where.js'
import { printable } from '../../../text/printable.js'
import { messageOf } from '../../../text/user-error.js'
import { filterFault } from '../../../topics/filter.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { ListCursor } from '../widgets/list-cursor.js'
import { shortCount } from '../widgets/numbers.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { dotted, fold, listRow } from '../widgets/text.js'
import { type FlowEntry, FlowReader } from './flow-entries.js'

const KEPT_ENTRIES = 1000
/** Lines per second. Beyond this the broker only counts events, so a flood costs both sides little. */
const MAX_RATE = 400
const DRAW_MS = 250
const PAST_PROBLEMS_MS = 15 * 60_000

const COLUMNS: GridColumn<FlowEntry>[] = [
  { title: 'time', width: 8, text: ({ time }) => chalk.dim(time) },
  { title: 'topic', share: 5, keepEnd: true, text: ({ cells }) => cells?.topic ?? '' },
  { title: 'from', share: 2.5, keepEnd: true, text: ({ cells }) => cells?.from ?? '' },
  { title: 'outcome', width: 11, text: ({ cells }) => cells?.outcome ?? '' },
  { title: 'payload', share: 4, text: ({ cells }) => cells?.payload ?? '' },
]

/** Live messages and client events. The trace is attached only while the view is shown and not paused. */
export class FlowView implements View {
  readonly title = 'Flow'
  private readonly cursor = new ListCursor()
  private readonly detail = new DetailPane()
  private query = { filter: '', client: '', where: '', problems: false }
  private entries: FlowEntry[] = []
  private skipped = 0
  private paused = false
  private trace: AbortController | undefined
  private failure: unknown

  constructor(private readonly context: ViewContext) {}

  async load(loading: ViewLoad): Promise<void> {
    const { failure } = this
    this.failure = undefined
    if (failure) throw failure
    if (this.paused || this.trace?.signal.aborted === false) return
    const trace = new AbortController()
    this.trace = trace
    loading.signal.addEventListener('abort', () => trace.abort(), { signal: trace.signal })
    this.follow({ ...loading, signal: trace.signal })
      .catch((error) => {
        this.failure = error
      })
      .finally(() => trace.abort())
  }

  bindings(): KeyBinding[] {
    const ask = (field: 'filter' | 'client' | 'where', fault?: (text: string) => string | undefined) => (): void =>
      this.context.ask({ label: field, value: this.query[field], fault, set: (text) => this.choose({ [field]: text }) })
    const always: KeyBinding[] = [
      { keys: [' ', 'p'], hint: ['space', this.paused ? 'resume' : 'pause'], run: () => this.pause(!this.paused) },
      { keys: ['/'], hint: ['/', 'filter'], run: ask('filter', filterFault) },
      { keys: ['c'], hint: ['c', 'client'], run: ask('client') },
      { keys: ['w'], hint: ['w', 'where'], run: ask('where', whereFault) },
      { keys: ['!'], hint: ['!', 'problems'], run: () => this.choose({ problems: !this.query.problems }) },
      { keys: ['escape'], run: () => this.choose({ filter: '', client: '', where: '', problems: false }) },
    ]
    const move = { ...this.cursor.binding(() => this.pause(true)), hint: undefined }
    if (!this.paused) return [...always, move, { keys: ['enter'], run: () => this.pause(true) }]
    const unhinted = always.slice(2).map(({ keys, run }) => ({ keys, run }))
    return this.detail.bindings([this.cursor.binding(), ...always.slice(0, 2), ...unhinted])
  }

  draw(size: PaneSize): ReactNode {
    const { entries, cursor, paused, skipped } = this
    const room = roomIn(size)
    const listSize = paused ? room.list : size
    const { width, height } = inside(listSize)
    cursor.frame(entries.length, height - 1)
    if (!paused) cursor.moveTo(Infinity)
    const shown = cursor.visible(entries)
    const lines = grid(shown, COLUMNS, width - 1).map((line, at) => {
      const { time, event } = shown[at - 1] ?? {}
      return listRow(
        event ? `${chalk.dim(time)} ${event}` : line,
        width,
        paused && at > 0 && cursor.top + at - 1 === cursor.index,
      )
    })
    if (entries.length === 0)
      lines.push(chalk.dim(this.query.problems ? ' No problems so far.' : ' Waiting for a message.'))
    const note = dotted(
      skipped > 0 && chalk.yellow(`a sample: ${shortCount(skipped)} skipped`),
      paused ? chalk.yellow.bold('paused') : chalk.dim('↑ inspects'),
      paused && cursor.place,
    )
    const list = <Panel {...listSize} list title={this.heading()} note={note} lines={lines} />
    if (!paused) return list
    return this.detail.draw(size, room, list, 'What happened', (columns) =>
      (entries[cursor.index]?.tree ?? []).flatMap((line) => fold(line, columns, 5)),
    )
  }

  private heading(): string {
    const { filter, client, where, problems } = this.query
    const selected = dotted(filter, client && `client ${client}`, where && `where ${where}`, problems && 'problems')
    return `Flow${selected && ` ${chalk.cyan(printable(selected))}`}`
  }

  private pause(paused: boolean): void {
    if (paused && !this.paused) this.trace?.abort()
    this.paused = paused
  }

  private choose(change: Partial<FlowView['query']>): void {
    this.query = { ...this.query, ...change }
    this.trace?.abort()
    this.paused = false
    this.entries = []
    this.skipped = 0
  }

  private async follow({ api, signal }: ViewLoad): Promise<void> {
    const { filter, client, where, problems } = this.query
    const options: TraceOptions = {
      filters: filter ? [filter] : [],
      client: client || undefined,
      where: where || undefined,
      problems,
      since: problems && this.entries.length === 0 ? PAST_PROBLEMS_MS : undefined,
      decoded: true,
      maxRate: MAX_RATE,
    }
    const reader = new FlowReader()
    for await (const lines of api.batches('trace', options, signal)) {
      if (signal.aborted) return
      for (const line of lines) {
        if (line.type === 'skipped') this.skipped += line.count
        const entry = reader.read(line, inside(roomIn(this.context.size).detail).width - 1)
        if (entry) this.entries.push(entry)
      }
      this.entries.splice(0, this.entries.length - KEPT_ENTRIES)
      this.context.redraw(DRAW_MS)
    }
  }
}

const roomIn = (size: PaneSize): Split => split(size, Math.floor(0.45 * size.height))

function whereFault(text: string): string | undefined {
  try {
    parseWhere(text)
  } catch (error) {
    return messageOf(error).split('\n')[0]
  }
  return undefined
}
