import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { OnNode } from '../../../api/listing.js'
import type { Page } from '../../../api/operation.js'
import type { SessionDetail, SessionRow } from '../../../api/operations/sessions/rows.js'
import { ApiError, NO_ANSWER } from '../../../api/protocol.js'
import { printable } from '../../../text/printable.js'
import { formatCount, plural } from '../../layout/format.js'
import { onNode } from '../../trace/message-tree.js'
import { renderSession } from '../../views/session.js'
import { SESSION_SORTS } from '../../views/sessions.js'
import { escapeTo, type KeyBinding, type PaneSize, type View, type ViewContext, type ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { ListCursor } from '../widgets/list-cursor.js'
import { countCell, rateCell } from '../widgets/numbers.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { clip, dotted, fold, listRow, plain } from '../widgets/text.js'

const SUBSCRIPTIONS_SHOWN = 200

type Sort = (typeof SESSION_SORTS)[number]

const count = (title: string, sort: Sort & keyof SessionRow, width: number, paint?: (text: string) => string) => ({
  title,
  sort,
  width,
  right: true,
  text: (row: SessionRow) => countCell(Number(row[sort]), paint),
})

const COLUMNS: (GridColumn<SessionRow & OnNode> & { sort: Sort })[] = [
  {
    title: 'client',
    sort: 'id',
    share: 2,
    keepEnd: true,
    text: ({ clientId, online, node }) =>
      (online ? `${chalk.green('●')} ${printable(clientId)}` : chalk.yellow(`○ ${printable(clientId)}`)) + onNode(node),
  },
  {
    title: 'user',
    sort: 'user',
    needs: 70,
    text: ({ username, bridge }) => printable(username ?? (bridge ? '(bridge)' : '-')),
  },
  { title: 'rate', sort: 'rate', width: 8, right: true, text: ({ rate }) => rateCell(rate) },
  count('in', 'published', 6),
  count('out', 'delivered', 6),
  count('queue', 'queued', 6, chalk.yellow),
  { ...count('unacked', 'inflight', 8), needs: 85 },
  count('drops', 'dropped', 6, chalk.red),
  count('subs', 'subscriptions', 5),
]

/** Every session. The broker sorts and searches, and sends the visible rows plus a screenful on either side. */
export class SessionsView implements View {
  readonly title = 'Sessions'
  private readonly cursor = new ListCursor()
  private readonly detail = new DetailPane()
  private query = { sort: 'id' as Sort, reverse: false, search: '' }
  private page: (Page<SessionRow> & { query: object }) | undefined
  /** The session that the user moved to. The cursor stays on it while the rows around it change places. */
  private followed: string | undefined
  private shown: { clientId: string; about: SessionDetail | string } | undefined

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    const { query, cursor } = this
    const height = Math.max(1, inside(roomIn(this.context.size).list).height - 1)
    if (refresh || this.page?.query !== query || this.visibleRows(height).includes(undefined)) {
      const input = {
        ...query,
        cluster: this.context.cluster,
        offset: Math.max(0, cursor.top - height),
        limit: 3 * height,
      }
      const page = await api.call('sessions.list', input, signal)
      this.page = { ...page, query }
      const at = page.items.findIndex(({ clientId }) => clientId === this.followed)
      if (at >= 0) cursor.index = page.offset + at
      cursor.frame(page.total, height)
      this.context.redraw()
    }
    const clientId = this.selected?.clientId
    if (clientId === undefined || (!refresh && clientId === this.shown?.clientId)) return
    const about = await api.call('sessions.show', { clientId }, signal).catch((error) => {
      if (error instanceof ApiError && [404, NO_ANSWER].includes(error.status)) return error.message
      throw error
    })
    this.shown = { clientId, about }
  }

  bindings(): KeyBinding[] {
    const { sort, reverse, search } = this.query
    const sortBy = (step: number): void =>
      this.ask({ sort: SESSION_SORTS.at((SESSION_SORTS.indexOf(sort) + step) % SESSION_SORTS.length), reverse: false })
    const set = (text: string): void => {
      if (text !== this.query.search) this.ask({ search: text })
    }
    const ofList: KeyBinding[] = [
      this.cursor.binding(() => {
        this.followed = this.selected?.clientId
      }),
      {
        keys: ['/'],
        hint: ['/', 'search'],
        run: () => this.context.ask({ label: 'search', value: search, live: true, set }),
      },
      { keys: ['s', 'S'], hint: ['s', 'sort'], run: (key) => sortBy(key === 's' ? 1 : -1) },
      { keys: ['r'], hint: ['r', 'reverse'], run: () => this.ask({ reverse: !reverse }) },
      ...escapeTo('clear', search, () => set('')).map(({ keys, run }) => ({ keys, run })),
    ]
    return [...this.detail.bindings(ofList), { keys: ['x'], hint: ['x', 'kick'], run: () => this.kick() }]
  }

  draw(size: PaneSize): ReactNode {
    const { cursor, page, selected } = this
    const { sort, reverse, search } = this.query
    const room = roomIn(size)
    const { width, height } = inside(room.list)
    const rows = this.visibleRows(height - 1)
    const arrow = reverse === (sort === 'id' || sort === 'user') ? '↓' : '↑'
    const columns = COLUMNS.map((column) => ({
      ...column,
      title: column.sort === sort ? `${column.title}${arrow}` : column.title,
      text: (row: SessionRow | undefined) => (row ? column.text(row) : chalk.dim('…')),
    }))
    const lines = grid(rows, columns, width - 1).map((line, at) =>
      listRow(line, width, at > 0 && cursor.top + at - 1 === cursor.index),
    )
    if (page?.total === 0)
      lines.push(
        chalk.dim(search ? ' No client id, user or address contains that text.' : ' No client has connected yet.'),
      )
    const { clients, sessions } = this.context.status
    const note = dotted(
      search
        ? chalk.yellow(`"${clip(printable(search), 20)}" finds ${formatCount(page?.total ?? 0)}`)
        : chalk.dim(`${formatCount(clients)} online, ${formatCount(sessions - clients)} offline`),
      chalk.dim(`by ${sort}${arrow}`),
      cursor.place,
    )
    const list = <Panel {...room.list} list title="Sessions" note={note} lines={lines} />
    const about = selected && this.shown?.clientId === selected.clientId ? this.shown.about : ''
    return this.detail.draw(size, room, list, printable(selected?.clientId ?? 'Session'), (columns) =>
      detailLines(about, columns),
    )
  }

  private get selected(): SessionRow | undefined {
    return this.page?.items[this.cursor.index - this.page.offset]
  }

  /** A row that has not been fetched yet is undefined. */
  private visibleRows(height: number): (SessionRow | undefined)[] {
    const { total = 0, offset = 0, items = [] } = this.page ?? {}
    this.cursor.frame(total, height)
    return Array.from({ length: Math.min(height, total) }, (_, at) => items[this.cursor.top + at - offset])
  }

  private ask(change: Partial<SessionsView['query']>): void {
    this.query = { ...this.query, ...change }
    this.followed = undefined
    this.cursor.moveTo(0)
  }

  private kick(): void {
    // The rows still belong to an earlier search, and are about to be replaced.
    if (this.selected === undefined || this.page?.query !== this.query) return
    const { clientId } = this.selected
    this.followed = clientId
    this.context.confirm(`Kick ${clientId}? Its will is published.`, async (api) => {
      const { sessionKept } = await api.call('clients.kick', { clientId })
      return `Kicked ${clientId}; its session ${sessionKept ? 'is kept' : 'ended'}.`
    })
  }
}

const roomIn = (size: PaneSize): Split => split(size, Math.floor(size.height / 2))

/** The fields of `sessions show` that come first, so that they fit in a short pane. */
const FIRST_FIELDS = ['state', 'last disconnect', 'window', 'oldest unacked', 'queue', 'dropped', 'subscriptions']

function detailLines(about: SessionDetail | string, width: number): string[] {
  if (typeof about === 'string') return fold(printable(about), width)
  const subscriptions = about.subscriptions.slice(0, SUBSCRIPTIONS_SHOWN)
  const hidden = about.subscriptions.length - subscriptions.length
  const [name, ...lines] = renderSession({ ...about, subscriptions }).split('\n')
  const indent = plain(name).search(/(?<= {2})[^ ]/)
  if (hidden > 0) lines.push(chalk.dim(`${' '.repeat(indent)}and ${plural(hidden, 'other')}`))
  let rank = 0
  const ranked = lines.map((line) => {
    const label = plain(line).slice(0, indent).trim()
    if (label !== '') rank = FIRST_FIELDS.includes(label) ? FIRST_FIELDS.indexOf(label) : FIRST_FIELDS.length
    return { line, rank }
  })
  return ranked.sort((a, b) => a.rank - b.rank).flatMap(({ line }) => fold(line, width, indent))
}
