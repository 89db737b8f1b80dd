import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { TraceOptions } from '../../../observe/trace/lines.js'
import { parseWhere } from '../../../observe/trace/where.js'
import { printable } from '../../../text/printable.js'
import { messageOf } from '../../../text/user-error.js'
import { filterFault } from '../../../topics/filter.js'
import { Cursor } from '../cursor.js'
import { Detail } from '../detail.js'
import { shortCount } from '../figures.js'
import { type GridColumn, grid } from '../grid.js'
import { inside, Panel, type Split, split } from '../panel.js'
import { dotted, fold, listRow } from '../text.js'
import type { Binding, Host, Loading, Size, View } from '../view.js'
import { type FlowEntry, FlowReader } from './flow-entries.js'

const KEPT_ENTRIES = 1000
/** Lines a second. Beyond this the broker only counts, so a flood costs it and us little. */
const MAX_RATE = 400
const DRAW_MS = 250
const PAST_PROBLEMS_MS = 15 * 60_000

const COLUMNS: GridColumn<FlowEntry>[] = [
  { title: 'time', width: 8, text: ({ time }) => chalk.dim(time) },
  { title: 'topic', share: 5, text: ({ cells }) => cells?.topic ?? '' },
  { title: 'from', share: 2.5, text: ({ cells }) => cells?.from ?? '' },
  { title: 'fate', width: 11, text: ({ cells }) => cells?.fate ?? '' },
  { title: 'payload', share: 4, text: ({ cells }) => cells?.payload ?? '' },
]

/** Messages and clients as they pass. Its trace is attached only while it is shown and not paused. */
export class FlowView implements View {
  readonly title = 'Flow'
  private readonly cursor = new Cursor()
  private readonly detail = new Detail()
  private query = { filter: '', client: '', where: '', problems: false }
  private entries: FlowEntry[] = []
  private skipped = 0
  private paused = false
  private trace: AbortController | undefined
  private failure: unknown

  constructor(private readonly host: Host) {}

  async load(loading: Loading): Promise<void> {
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

  bindings(): Binding[] {
    const ask = (field: 'filter' | 'client' | 'where', fault?: (text: string) => string | undefined) => (): void =>
      this.host.ask({ label: field, value: this.query[field], fault, set: (text) => this.choose({ [field]: text }) })
    const always: Binding[] = [
      { keys: [' ', 'p'], hint: ['space', this.paused ? 'go' : 'pause'], run: () => this.pause(!this.paused) },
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

  draw(size: Size): ReactNode {
    const { entries, cursor, paused, skipped } = this
    const room = roomIn(size)
    const listSize = paused ? room.list : size
    const { width, height } = inside(listSize)
    cursor.frame(entries.length, height - 1)
    if (!paused) cursor.moveTo(Infinity)
    const shown = cursor.inSight(entries)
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
    const chosen = dotted(filter, client && `client ${client}`, where && `where ${where}`, problems && 'problems')
    return `Flow${chosen && ` ${chalk.cyan(printable(chosen))}`}`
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

  private async follow({ api, signal }: Loading): Promise<void> {
    const { filter, client, where, problems } = this.query
    const options: TraceOptions = {
      filters: filter ? [filter] : [],
      client: client || undefined,
      where: where || undefined,
      problems,
      since: problems && this.entries.length === 0 ? PAST_PROBLEMS_MS : undefined,
      maxRate: MAX_RATE,
    }
    const reader = new FlowReader()
    for await (const lines of api.batches('trace', options, signal)) {
      if (signal.aborted) return
      for (const line of lines) {
        if (line.type === 'skipped') this.skipped += line.count
        const entry = reader.read(line, inside(roomIn(this.host.size).detail).width - 1)
        if (entry) this.entries.push(entry)
      }
      this.entries.splice(0, this.entries.length - KEPT_ENTRIES)
      this.host.redraw(DRAW_MS)
    }
  }
}

const roomIn = (size: Size): Split => split(size, Math.floor(0.45 * size.height))

function whereFault(text: string): string | undefined {
  try {
    parseWhere(text)
  } catch (error) {
    return messageOf(error).split('\n')[0]
  }
  return undefined
}
