import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { Page } from '../../../api/operation.js'
import type { BranchRow } from '../../../api/operations/messages/topics.js'
import type { PayloadDecoder } from '../../../payload/decoder.js'
import { printable } from '../../../text/printable.js'
import { followingDecoder } from '../../command/payload-flags.js'
import { formatAge, formatBytes, formatCount, formatRate, plural } from '../../layout/format.js'
import { payloadText, publisherText } from '../../trace/message-tree.js'
import { payloadText as wholePayload } from '../../views/messages.js'
import { BackgroundStream } from '../background-stream.js'
import { escapeTo, type KeyBinding, type PaneSize, type View, type ViewContext, type ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { branchText, type ChildQuery, FoldingTree, gapText, type TreeRow } from '../widgets/folding-tree.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { countCell, rateCell } from '../widgets/numbers.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { columnsOf, dotted, fold, listRow } from '../widgets/text.js'
import { TopicHistory } from './topic-history.js'

type TopicTreeRow = TreeRow<BranchRow>

const MIN_CHART_ROWS = 10
const MAX_CHART_ROWS = 24

/** Recent and retained topics as a tree, with their last values. */
export class TopicsView implements View {
  readonly title = 'Topics'
  private readonly branches = new FoldingTree<BranchRow>(() => this.context.redraw())
  /** What a search finds, as one level of whole topics. The tree keeps its folds meanwhile. */
  private readonly found = new FoldingTree<BranchRow>(() => this.context.redraw())
  private readonly detail = new DetailPane()
  private readonly stream = new BackgroundStream()
  private history: TopicHistory | undefined
  /** For as long as the view is shown. */
  private decoding: { signal: AbortSignal; decoder: PayloadDecoder } | undefined
  private searched = ''

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    if (this.decoding?.signal !== signal)
      this.decoding = { signal, decoder: await followingDecoder(api, {}, [], signal) }
    const { decoder } = this.decoding
    const height = inside(roomIn(this.context.size).list).height - 1
    const name = this.searched ? 'topics.search' : 'topics.children'
    const fetch = async (query: ChildQuery): Promise<Page<BranchRow>> => {
      const page = await api.call(name, query, signal)
      const lasts = page.items.flatMap(({ recent, retained }) => [recent ?? [], retained ?? []].flat())
      await decoder.decodeAll(lasts.filter(({ payload }) => payload !== undefined))
      return page
    }
    await this.tree.load(fetch, refresh, height)
    const node = this.tree.selected?.node
    const topic = node?.recent || node?.retained ? node.topic : undefined
    this.stream.keep(topic, signal, (stopped) => {
      this.history = new TopicHistory(topic as string)
      return this.history.follow(api, this.now, stopped, (delay) => this.context.redraw(delay))
    })
  }

  bindings(): KeyBinding[] {
    const ask = (): void =>
      this.context.ask({ label: 'search', value: this.searched, live: true, set: (text) => this.search(text) })
    return this.detail.bindings([
      ...this.tree.bindings(),
      { keys: ['/'], hint: ['/', 'search'], run: ask },
      ...escapeTo('clear', this.searched, () => this.search('')),
    ])
  }

  draw(size: PaneSize): ReactNode {
    const { rows, cursor, selected, loaded } = this.tree
    const room = roomIn(size)
    const { width, height } = inside(room.list)
    cursor.frame(rows.length, height - 1)
    const shown = cursor.visible(rows)
    const nameWidth = Math.min(Math.max(22, ...shown.map((row) => columnsOf(nameText(row)))), Math.floor(width / 2))
    const lines = grid(shown, columnsWith(nameWidth), width - 1).map((line, at) =>
      listRow(line, width, at > 0 && cursor.top + at - 1 === cursor.index),
    )
    if (rows.length === 0 && loaded)
      lines.push(chalk.dim(this.searched ? ' No topic contains that text.' : ' Nothing has been published yet.'))
    const note = dotted(
      this.searched && chalk.yellow(`"${printable(this.searched)}"`),
      `${chalk.yellow('R')} ${chalk.dim(`${formatCount(this.context.status.retained)} retained`)}`,
      cursor.place,
    )
    const list = <Panel {...room.list} list title="Topics" note={note} lines={lines} />
    const node = selected?.node
    return this.detail.draw(size, room, list, printable(node?.topic ?? 'Topic'), (columns, rows) =>
      node ? this.detailOf(node, columns, rows) : [chalk.dim(selected ? '→ shows them.' : '')],
    )
  }

  /** A pane with room for it has the chart first. A low one has it below the text, where Enter shows it. */
  private detailOf(node: BranchRow, width: number, height: number): string[] {
    const history = this.history?.topic === node.topic ? this.history : undefined
    const text = detailLines(node, history).flatMap((line) => fold(line, width))
    const chartHeight = Math.max(MIN_CHART_ROWS, Math.min(MAX_CHART_ROWS, height - Math.min(text.length + 1, 4)))
    const chart = history?.chart(this.now, width, chartHeight) ?? []
    if (chart.length === 0) return text
    return height > MIN_CHART_ROWS ? [...chart, '', ...text] : [...text, '', ...chart]
  }

  private get now(): number {
    return new Date(this.context.status.endsAt ?? Date.now()).getTime()
  }

  private get tree(): FoldingTree<BranchRow> {
    return this.searched ? this.found : this.branches
  }

  private search(text: string): void {
    this.searched = text
    this.found.search(text)
  }
}

const roomIn = (size: PaneSize): Split => split(size, Math.floor(size.height / 4))

const nameText = (row: TopicTreeRow): string =>
  row.node ? branchText(row, (row.node.leaf ? chalk.cyan : String)(printable(row.node.level))) : gapText(row)

const columnsWith = (nameWidth: number): GridColumn<TopicTreeRow>[] => [
  { title: 'topic', width: nameWidth, keepEnd: true, text: nameText },
  { title: 'rate', width: 8, right: true, text: ({ node }) => (node?.count ? rateCell(node.rate) : '') },
  { title: 'count', width: 6, right: true, text: ({ node }) => (node?.count ? countCell(node.count) : '') },
  { title: '', width: 2, right: true, text: ({ node }) => (node?.retained ? chalk.yellow('R') : '') },
  {
    title: 'last value',
    text({ node, open }) {
      const last = node?.recent ?? node?.retained
      if (last) return payloadText(last, Infinity)
      return node?.topics && !open ? chalk.dim(plural(node.topics, 'recent topic')) : ''
    },
  },
]

function detailLines({ recent, retained, leaf, topics, count, rate }: BranchRow, history?: TopicHistory): string[] {
  const lines: string[] = []
  const addMessage = (
    label: string,
    last: NonNullable<typeof recent | typeof retained>,
    ...more: (string | false)[]
  ): void => {
    const facts = dotted(`qos ${last.qos}`, formatBytes(last.size), ...more)
    lines.push(`${label} ${formatAge(last.time)} by ${publisherText(last.from)}`, chalk.dim(facts))
    const isLatest = last === (recent ?? retained)
    // The history is whole and live. The list has only the start of a long payload, and may be a second behind.
    const live = isLatest ? history?.latest : undefined
    const content = live?.payload !== undefined && live.time >= last.time ? live : last
    lines.push(...(isLatest ? (history?.changes() ?? []) : []), ...wholePayload(content).split('\n'), '')
  }
  if (recent) {
    const unmatched = recent.unmatched > 0 && `${formatCount(recent.unmatched)} had no subscriber`
    const counts = [plural(recent.count, 'message'), formatRate(recent.rate), unmatched]
    addMessage('published', recent, ...(recent.count > 0 ? counts : ['before the broker started']))
  }
  if (retained) addMessage(chalk.yellow('retained'), retained, `replayed ${plural(retained.replays, 'time')}`)
  if (leaf) return lines.slice(0, -1)
  if (topics === 0) return [...lines, chalk.dim('This branch has only retained messages.')]
  return [
    ...lines,
    `This branch: ${dotted(plural(topics, 'recent topic'), plural(count, 'message'), formatRate(rate))}`,
  ]
}
