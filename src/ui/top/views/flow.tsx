import chalk from 'chalk'
import type { ReactNode } from 'react'
import { parseTime, timeOf } from '../../../config/formats/times.js'
import { parseWhere } from '../../../observe/trace/where.js'
import { printable } from '../../../text/printable.js'
import { messageOf } from '../../../text/user-error.js'
import { filterFault } from '../../../topics/filter.js'
import { localDate, zoneOf } from '../../layout/local-time.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { ListCursor } from '../widgets/list-cursor.js'
import { shortCount } from '../widgets/numbers.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { dotted, fold, listRow } from '../widgets/text.js'
import type { FlowEntry } from './flow-entries.js'
import { type FlowRead, FlowWindow } from './flow-window.js'

const DRAW_MS = 250

const COLUMNS: GridColumn<FlowEntry>[] = [
  { title: 'time', width: 8, text: ({ time }) => chalk.dim(time) },
  { title: 'topic', share: 5, keepEnd: true, text: ({ cells }) => cells?.topic ?? '' },
  { title: 'from', share: 2.5, keepEnd: true, text: ({ cells }) => cells?.from ?? '' },
  { title: 'outcome', width: 11, text: ({ cells }) => cells?.outcome ?? '' },
  { title: 'payload', share: 4, text: ({ cells }) => cells?.payload ?? '' },
]

/**
 * Live messages and client events. The trace is attached only while the view is shown and not paused. Paused, it
 * scrolls through the recording.
 */
export class FlowView implements View {
  readonly title = 'Flow'
  private readonly cursor = new ListCursor()
  private readonly detail = new DetailPane()
  private query = { filter: '', client: '', where: '', problems: false }
  private window: FlowWindow
  private paused: boolean
  /** The live trace, or the page that is being read. */
  private reading: AbortController | undefined
  private wantsNewer = false
  private failure: unknown

  constructor(private readonly context: ViewContext) {
    this.paused = this.recordingEnd !== undefined
    this.window = this.windowAt()
  }

  /** Set if the source has no live events. */
  private get recordingEnd(): string | undefined {
    return this.context.status.endsAt
  }

  async load({ api, signal }: ViewLoad): Promise<void> {
    const { failure } = this
    this.failure = undefined
    if (failure) throw failure
    if (this.reading?.signal.aborted === false) return
    const reading = new AbortController()
    this.reading = reading
    signal.addEventListener('abort', () => reading.abort(), { signal: reading.signal })
    const read = { api, signal: reading.signal, columns: inside(roomIn(this.context.size).detail).width - 1 }
    if (!this.paused) this.window = this.windowAt()
    const work = this.paused ? this.turnPages(read) : this.window.follow(read, () => this.context.redraw(DRAW_MS))
    work
      .catch((error) => {
        if (!reading.signal.aborted) this.failure = error
      })
      .finally(() => reading.abort())
  }

  bindings(): KeyBinding[] {
    const ask = (field: 'filter' | 'client' | 'where', fault?: (text: string) => string | undefined) => (): void =>
      this.context.ask({ label: field, value: this.query[field], fault, set: (text) => this.choose({ [field]: text }) })
    const pause: KeyBinding = {
      keys: [' ', 'p'],
      hint: ['space', this.paused ? 'resume' : 'pause'],
      run: () => this.pause(!this.paused),
    }
    const always: KeyBinding[] = [
      ...(this.recordingEnd === undefined ? [pause] : []),
      { keys: ['t'], hint: ['t', 'time'], run: () => this.askTime() },
      { keys: ['/'], hint: ['/', 'filter'], run: ask('filter', filterFault) },
      { keys: ['c'], hint: ['c', 'client'], run: ask('client') },
      { keys: ['w'], hint: ['w', 'where'], run: ask('where', faultOf(parseWhere)) },
      { keys: ['!'], hint: ['!', 'problems'], run: () => this.choose({ problems: !this.query.problems }) },
      { keys: ['escape'], run: () => this.choose({ filter: '', client: '', where: '', problems: false }) },
    ]
    const move = { ...this.cursor.binding(() => this.pause(true)), hint: undefined }
    if (!this.paused) return [...always, move, { keys: ['enter'], run: () => this.pause(true) }]
    const unhinted = always.slice(3).map(({ keys, run }) => ({ keys, run }))
    const scroll = this.cursor.binding(() => {
      this.wantsNewer = this.cursor.index === this.window.entries.length - 1
    })
    return this.detail.bindings([scroll, ...always.slice(0, 3), ...unhinted])
  }

  draw(size: PaneSize): ReactNode {
    const { cursor, paused } = this
    const { entries, skipped, hasOlder } = this.window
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
    if (entries.length === 0) lines.push(chalk.dim(` ${this.emptyText()}`))
    const at = entries[cursor.index]?.at ?? Date.now()
    const note = dotted(
      skipped > 0 && chalk.yellow(`a sample: ${shortCount(skipped)} skipped`),
      paused &&
        cursor.top === 0 &&
        entries.length > 0 &&
        chalk.dim(hasOlder ? 'reading…' : 'nothing earlier is recorded'),
      chalk.dim(paused ? `${localDate(at)} ${zoneOf(at)}` : zoneOf(at)),
      paused ? this.recordingEnd === undefined && chalk.yellow.bold('paused') : chalk.dim('↑ goes back'),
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

  private emptyText(): string {
    if (this.paused) return this.window.hasOlder ? 'Reading the recording…' : 'Nothing is recorded until then.'
    return this.query.problems ? 'No problems in the last 15 minutes.' : 'Waiting for a message.'
  }

  private pause(paused: boolean): void {
    if (paused !== this.paused) this.reading?.abort()
    this.paused = paused
  }

  /** In the past, the new selection is shown at the same time. */
  private choose(change: Partial<FlowView['query']>): void {
    const { entries } = this.window
    const inPast = this.paused && this.cursor.index < entries.length - 1
    this.query = { ...this.query, ...change }
    this.goTo(inPast ? entries[this.cursor.index].at : undefined)
  }

  private askTime(): void {
    const set = (text: string): void => {
      if (text !== '') this.goTo(Math.min(timeOf(parseTime(text), Date.now()), this.latest()))
    }
    this.context.ask({ label: 'time, such as 03:00 or 2h', value: '', fault: faultOf(parseTime), set })
  }

  /** With no time, it goes to the latest events. */
  private goTo(time: number | undefined): void {
    this.reading?.abort()
    this.paused = (time ?? this.recordingEnd) !== undefined
    this.window = this.windowAt(time)
  }

  private latest(): number {
    const { startedAt, uptimeMs, endsAt } = this.context.status
    return endsAt === undefined ? Math.max(Date.now(), Date.parse(startedAt) + uptimeMs) : Date.parse(endsAt)
  }

  private windowAt(time = this.latest()): FlowWindow {
    const { filter, client, where, problems } = this.query
    const selection = { filters: filter ? [filter] : [], client: client || undefined, where: where || undefined }
    return new FlowWindow({ ...selection, problems, decoded: true }, time)
  }

  /** Reads for as long as the cursor is at an end of what has been read. */
  private async turnPages(read: FlowRead): Promise<void> {
    const { cursor, window } = this
    while (this.wantsNewer || (window.hasOlder && (cursor.top === 0 || window.entries.length === 0))) {
      const { wantsNewer } = this
      const wasEmpty = window.entries.length === 0
      this.wantsNewer = false
      const moved = await (wantsNewer ? window.loadNewer(read, this.recordingEnd ?? 0) : window.loadOlder(read))
      cursor.shift(wasEmpty ? window.entries.length : moved, window.entries.length)
      this.context.redraw()
    }
  }
}

const roomIn = (size: PaneSize): Split => split(size, Math.floor(0.45 * size.height))

const faultOf =
  (parse: (text: string) => unknown) =>
  (text: string): string | undefined => {
    try {
      parse(text)
    } catch (error) {
      return messageOf(error).split('\n')[0]
    }
    return undefined
  }
