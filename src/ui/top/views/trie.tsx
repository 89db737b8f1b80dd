import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { TrieRow } from '../../../api/operations/trie.js'
import type { MatchLevel, MatchNode } from '../../../api/operations/trie-match.js'
import { printable } from '../../../text/printable.js'
import { topicFault } from '../../../topics/topic.js'
import { formatCount, plural } from '../../layout/format.js'
import { atLine } from '../../trace/message-tree.js'
import { escapeTo, type KeyBinding, type PaneSize, type View, type ViewContext, type ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { branchText, FoldingTree, gapText, stemsOf, type TreeRow } from '../widgets/folding-tree.js'
import { ListCursor } from '../widgets/list-cursor.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { columnsOf, dotted, fit, fold, listRow, plain } from '../widgets/text.js'

type TrieTreeRow = TreeRow<TrieRow & Partial<Pick<MatchNode, 'light'>>>

/** The subscription trie, and the branches that a typed topic walks. */
export class TrieView implements View {
  readonly title = 'Trie'
  private readonly tree = new FoldingTree<TrieRow>(() => this.context.redraw())
  private readonly detail = new DetailPane()
  private topic = ''
  private highlight: { topic: string; rows: TrieTreeRow[]; cursor: ListCursor } | undefined

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    const { topic, highlight } = this
    if (topic === '') {
      const { height } = inside(roomIn(this.context.size).list)
      return this.tree.load((query) => api.call('trie.children', query, signal), refresh, height)
    }
    if (!refresh && highlight?.topic === topic) return
    const rows = highlightedRows(await api.call('trie.match', { topic }, signal))
    const cursor = highlight?.topic === topic ? highlight.cursor : new ListCursor()
    if (cursor !== highlight?.cursor)
      cursor.index = Math.max(
        0,
        rows.findIndex(({ node }) => node?.light === 'match'),
      )
    if (this.topic !== '') this.highlight = { topic, rows, cursor }
  }

  bindings(): KeyBinding[] {
    const set = (topic: string): void => {
      this.topic = topic
      if (topic === '') this.highlight = undefined
    }
    const ask = (): void => this.context.ask({ label: 'topic', value: this.topic, set, live: true, fault: topicFault })
    return this.detail.bindings([
      ...(this.highlight ? [this.highlight.cursor.binding()] : this.tree.bindings()),
      { keys: ['/'], hint: ['/', 'match a topic'], run: ask },
      ...escapeTo('clear', this.highlight, () => set('')),
    ])
  }

  draw(size: PaneSize): ReactNode {
    const { rows, cursor }: { rows: TrieTreeRow[]; cursor: ListCursor } = this.highlight ?? this.tree
    const room = roomIn(size)
    const { width, height } = inside(room.list)
    cursor.frame(rows.length, height)
    const shown = cursor.visible(rows)
    const names = shown.map(nameText)
    const nameWidth = Math.min(Math.max(22, ...names.map(columnsOf)), Math.floor(0.6 * width))
    const lines = shown.map((row, at) => {
      const text = row.node
        ? `${fit(names[at], nameWidth)} ${subscribersText(row.node, width - nameWidth - 2)}`
        : names[at]
      return listRow(
        row.node?.light === 'aside' ? chalk.dim(plain(text)) : text,
        width,
        cursor.top + at === cursor.index,
      )
    })
    if (rows.length === 0 && this.tree.loaded) lines.push(chalk.dim(' Nobody has subscribed to anything.'))
    const { subscriptions, routes } = this.context.status
    const title = this.highlight ? `Who gets ${chalk.cyan(printable(this.highlight.topic))}` : 'Subscriptions'
    const counts = this.highlight
      ? matchText(rows)
      : chalk.dim(dotted(plural(subscriptions, 'subscription'), plural(routes, 'route')))
    const list = <Panel {...room.list} list title={title} note={dotted(counts, cursor.place)} lines={lines} />
    const node = rows[cursor.index]?.node
    return this.detail.draw(size, room, list, printable(node?.filter ?? 'Filter'), (columns) =>
      node ? detailLines(node).flatMap((line) => fold(line, columns, 2)) : [],
    )
  }
}

/** The rows already name their subscribers, so a small window has no detail pane. */
const roomIn = (size: PaneSize): Split => split(size, size.height < 30 ? 0 : Math.floor(size.height / 4))

function highlightedRows({ nodes, more }: MatchLevel, parent?: string, indent?: string): TrieTreeRow[] {
  const rows = nodes.flatMap((node, at): TrieTreeRow[] => {
    const [stem, below] = stemsOf(indent, at === nodes.length - 1 && more === 0)
    return [
      { path: node.filter, parent, stem, node, open: node.light !== 'aside' },
      ...highlightedRows(node.below, node.filter, below),
    ]
  })
  const gap: TrieTreeRow = { path: parent, parent, stem: stemsOf(indent, true)[0], gap: { count: more, before: false } }
  return more > 0 ? [...rows, gap] : rows
}

function matchText(rows: TrieTreeRow[]): string {
  const matches = rows.flatMap(({ node }) => (node?.light === 'match' ? node : []))
  if (matches.length === 0) return chalk.yellow('no filter matches')
  const subscriptions = matches.reduce((sum, { subscriberCount }) => sum + subscriberCount, 0)
  const routes = matches.flatMap((node) => node.routes).length
  return chalk.green(dotted(plural(subscriptions, 'subscription'), routes > 0 && plural(routes, 'route')))
}

function nameText(row: TrieTreeRow): string {
  if (row.node === undefined) return gapText(row)
  const { level, light } = row.node
  const name = printable(level)
  if (light === 'match') return branchText(row, chalk.green.bold(`${name} ✓`))
  if (light === 'way') return branchText(row, chalk.green.bold(name))
  return branchText(row, level === '+' || level === '#' ? chalk.magenta.bold(name) : name)
}

const routeText = ({ target }: TrieRow['routes'][number]): string => chalk.cyan(`→ ${printable(target)}`)

const subscriberText = ({ clientId, online }: TrieRow['subscribers'][number]): string =>
  online ? `${chalk.green('●')} ${printable(clientId)}` : chalk.yellow(`○ ${printable(clientId)}`)

/** The routes, and as many subscribers as fit. */
function subscribersText({ subscribers, subscriberCount, routes }: TrieRow, width: number): string {
  const withFirst = (named: number): string => {
    const rest = named < subscriberCount ? [chalk.dim(`+${formatCount(subscriberCount - named)}`)] : []
    return [...routes.map(routeText), ...subscribers.slice(0, named).map(subscriberText), ...rest].join('  ')
  }
  let named = Math.min(1, subscribers.length)
  while (named < subscribers.length && columnsOf(withFirst(named + 1)) <= width) named++
  return withFirst(named)
}

function detailLines({ subscribers, subscriberCount, routes }: TrieRow): string[] {
  const lines = [
    ...routes.map((route) => `${routeText(route)}  ${chalk.dim(`route${atLine(route.line)}`)}`),
    ...subscribers.map((subscriber) => {
      const { qos, group, online, node } = subscriber
      const notes = dotted(
        `qos ${qos}`,
        node && `on ${printable(node)}`,
        group && `shared in ${printable(group)}`,
        !online && 'offline',
      )
      return `${subscriberText(subscriber)}  ${chalk.dim(notes)}`
    }),
  ]
  const rest = subscriberCount - subscribers.length
  if (rest > 0) lines.push(chalk.dim(`and ${formatCount(rest)} more: hubctl subscriptions list`))
  return lines.length > 0 ? lines : [chalk.dim('No filter ends at this level.')]
}
