import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { BranchRow } from '../../../api/operations/messages/topics.js'
import { printable } from '../../../text/printable.js'
import { formatAge, formatBytes, formatCount, formatRate, plural } from '../../layout/format.js'
import { payloadText, publisherText } from '../../trace/message-tree.js'
import { payloadText as wholePayload } from '../../views/messages.js'
import { escapeTo, type KeyBinding, type PaneSize, type View, type ViewContext, type ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { branchText, FoldingTree, gapText, type TreeRow } from '../widgets/folding-tree.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { countCell, rateCell } from '../widgets/numbers.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { columnsOf, dotted, fold, listRow } from '../widgets/text.js'

type TopicTreeRow = TreeRow<BranchRow>

/** Recent and retained topics as a tree, with their last values. */
export class TopicsView implements View {
  readonly title = 'Topics'
  private readonly branches = new FoldingTree<BranchRow>(() => this.context.redraw())
  /** What a search finds, as one level of whole topics. The tree keeps its folds meanwhile. */
  private readonly found = new FoldingTree<BranchRow>(() => this.context.redraw())
  private readonly detail = new DetailPane()
  private searched = ''

  constructor(private readonly context: ViewContext) {}

  load({ api, signal, refresh }: ViewLoad): Promise<void> {
    const height = inside(roomIn(this.context.size).list).height - 1
    const name = this.searched ? 'topics.search' : 'topics.children'
    return this.tree.load((query) => api.call(name, query, signal), refresh, height)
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
    return this.detail.draw(size, room, list, printable(node?.topic ?? 'Topic'), (columns) =>
      node ? detailLines(node).flatMap((line) => fold(line, columns)) : [chalk.dim(selected ? '→ shows them.' : '')],
    )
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

function detailLines({ recent, retained, leaf, topics, count, rate }: BranchRow): string[] {
  const lines: string[] = []
  const addMessage = (
    label: string,
    last: NonNullable<typeof recent | typeof retained>,
    ...more: (string | false)[]
  ): void => {
    const facts = dotted(`qos ${last.qos}`, formatBytes(last.size), ...more)
    lines.push(`${label} ${formatAge(last.time)} by ${publisherText(last.from)}`, chalk.dim(facts))
    lines.push(...wholePayload(last).split('\n'), '')
  }
  if (recent) {
    const unmatched = recent.unmatched > 0 && `${formatCount(recent.unmatched)} had no subscriber`
    addMessage('published', recent, plural(recent.count, 'message'), formatRate(recent.rate), unmatched)
  }
  if (retained) addMessage(chalk.yellow('retained'), retained, `replayed ${plural(retained.replays, 'time')}`)
  if (leaf) return lines.slice(0, -1)
  if (topics === 0) return [...lines, chalk.dim('This branch has only retained messages.')]
  return [
    ...lines,
    `This branch: ${dotted(plural(topics, 'recent topic'), plural(count, 'message'), formatRate(rate))}`,
  ]
}
