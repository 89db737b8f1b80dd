import chalk from 'chalk'
import type { ReactNode } from 'react'
import { KnownGaps } from '../../../observe/source/known-gaps.js'
import { SPARKPLUG_FILTERS, SparkplugEvents } from '../../../observe/sparkplug/events.js'
import {
  type Endpoint,
  type MetricState,
  SparkplugNetwork,
  type StaleCause,
} from '../../../observe/sparkplug/network.js'
import { filterOf, ownerName } from '../../../payload/sparkplug/topic.js'
import { isoTime } from '../../../text/phrases.js'
import { printable } from '../../../text/printable.js'
import { formatAge, formatCount, plural } from '../../layout/format.js'
import { localTime } from '../../layout/local-time.js'
import { metricValueText } from '../../trace/decoded-text.js'
import { BackgroundStream } from '../background-stream.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { branchText, FoldingTree, gapText, type TreeRow } from '../widgets/folding-tree.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { inside, Panel, type Split, split } from '../widgets/panel.js'
import { dotted, fold, listRow } from '../widgets/text.js'
import { childrenOf, type SparkplugRow } from './sparkplug-rows.js'

const PAST_MESSAGES = 20_000
const MAX_RATE = 2000
const MAX_VALUE_LENGTH = 2000
const CAUSES: Record<StaleCause, string> = {
  death: 'its death was published',
  rebirth: 'its node was born again, and it has sent no DBIRTH',
  disconnect: "its node's connection ended, and no NDEATH came",
}

/** Sparkplug groups, nodes, devices and metrics, as a host would know them. */
export class SparkplugView implements View {
  readonly title = 'Sparkplug'
  private readonly tree = new FoldingTree<SparkplugRow>(() => this.context.redraw())
  private readonly detail = new DetailPane()
  private readonly stream = new BackgroundStream()
  /** Set once the past has been read. */
  private known: { network: SparkplugNetwork; gaps: KnownGaps } | undefined

  constructor(private readonly context: ViewContext) {}

  async load(loading: ViewLoad): Promise<void> {
    this.stream.keep('', loading.signal, (signal) => this.follow({ ...loading, signal }))
    await this.fillTree(loading.refresh)
  }

  bindings(): KeyBinding[] {
    return this.detail.bindings(this.tree.bindings())
  }

  draw(size: PaneSize): ReactNode {
    const { rows, cursor, selected } = this.tree
    const room = roomIn(size)
    const { width, height } = inside(room.list)
    cursor.frame(rows.length, height - 1)
    const lines = grid(cursor.visible(rows), this.columns(), width - 1).map((line, at) =>
      listRow(line, width, at > 0 && cursor.top + at - 1 === cursor.index),
    )
    if (rows.length === 0) lines.push(chalk.dim(this.known ? ' No Sparkplug B message has been seen.' : ' Reading…'))
    const note = dotted(this.known?.network.full && chalk.yellow('too many to show all'), cursor.place)
    const list = <Panel {...room.list} list title="Sparkplug B" note={note} lines={lines} />
    const row = selected?.node
    return this.detail.draw(size, room, list, printable(row?.name ?? 'Details'), (columns) =>
      (row ? this.detailLines(row) : []).flatMap((line) => fold(line, columns)),
    )
  }

  private get now(): number {
    return new Date(this.context.status.endsAt ?? Date.now()).getTime()
  }

  private async fillTree(refresh: boolean): Promise<void> {
    const { network } = this.known ?? {}
    if (network === undefined) return
    await this.tree.load(
      async ({ parent, offset, limit }) => {
        const rows = childrenOf(network, parent)
        return { items: rows.slice(offset, offset + limit), offset, total: rows.length }
      },
      refresh,
      inside(roomIn(this.context.size).list).height - 1,
    )
  }

  private async follow({ api, signal }: ViewLoad): Promise<void> {
    const state = { network: new SparkplugNetwork(), gaps: new KnownGaps() }
    const events = new SparkplugEvents()
    const options = {
      filters: SPARKPLUG_FILTERS,
      limit: PAST_MESSAGES,
      maxRate: MAX_RATE,
      connections: true,
      context: true,
    }
    const take = async (...batch: Parameters<SparkplugEvents['take']>): Promise<void> => {
      for (const event of await events.take(...batch)) {
        const now = event.type === 'skipped' ? isoTime(Date.now()) : ''
        if (event.type === 'skipped')
          state.gaps.add({ ...event, type: 'gap', reason: 'skipped', time: now, until: now })
        else if (event.type === 'gap') state.gaps.add(event)
        else state.network.take(event)
      }
      if (!batch[1] || this.known === state) return
      this.known = state
      await this.fillTree(true)
      this.context.redraw()
    }
    for await (const lines of api.batches('trace', options, signal))
      await take(lines, this.known === state || lines.some(({ type }) => type === 'live'))
    if (!signal.aborted) await take([], true)
  }

  /** Whether a later value may be among the messages that were not read. */
  private mayBeOld({ topic, birth, stale }: Endpoint, { at }: MetricState): boolean {
    const scope = { clientId: birth?.from?.clientId, topics: filterOf(topic) }
    return (this.known?.gaps.within(scope, at + 1, stale?.at ?? this.now).length ?? 0) > 0
  }

  private columns(): GridColumn<TreeRow<SparkplugRow>>[] {
    const cellOf = ({ endpoint, metric, nodes }: SparkplugRow): string => {
      if (endpoint === undefined) return chalk.dim(countsOf(nodes ?? [], 'node'))
      if (metric === undefined)
        return chalk.dim(
          dotted(countsOf([...endpoint.devices.values()], 'device'), plural(endpoint.metrics.size, 'metric')),
        )
      return `${this.mayBeOld(endpoint, metric) ? chalk.yellow('? ') : ''}${(endpoint.stale ? chalk.dim : String)(metricText(metric))}`
    }
    const ageOf = ({ endpoint, metric }: SparkplugRow): string =>
      endpoint ? chalk.dim(formatAge(metric?.at ?? endpoint.lastAt, this.now)) : ''
    return [
      {
        title: 'name',
        share: 6,
        keepEnd: true,
        text: (row) =>
          row.node ? branchText(row, (row.node.metric ? chalk.cyan : String)(printable(row.node.name))) : gapText(row),
      },
      { title: 'state', width: 10, text: ({ node }) => (node ? stateText(node) : '') },
      { title: 'value', share: 5, text: ({ node }) => (node ? cellOf(node) : '') },
      { title: 'sent', width: 11, right: true, text: ({ node }) => (node ? ageOf(node) : '') },
    ]
  }

  private detailLines({ endpoint, metric, nodes }: SparkplugRow): string[] {
    if (endpoint === undefined) return [`A group of ${countsOf(nodes ?? [], 'node')}`]
    const { birth, stale, topic } = endpoint
    const staleLine = stale ? [chalk.red(`stale since ${localTime(stale.at, this.now)}: ${CAUSES[stale.cause]}`)] : []
    if (metric) {
      const { datatype, alias, at, properties = {} } = metric
      return [
        metricText(metric),
        ...staleLine,
        ...(this.mayBeOld(endpoint, metric)
          ? [chalk.yellow('? Some later messages were not read, and may have changed it.')]
          : []),
        chalk.dim(dotted(datatype, alias !== undefined && `alias ${alias}`, `sent ${localTime(at, this.now)}`)),
        ...Object.entries(properties).map(([name, value]) => chalk.dim(printable(`${name}: ${JSON.stringify(value)}`))),
      ]
    }
    const { clientId, address } = birth?.from ?? {}
    const facts =
      birth &&
      dotted(
        `born ${localTime(birth.at, this.now)}`,
        birth.bdSeq !== undefined && `bdSeq ${birth.bdSeq}`,
        clientId && `client ${clientId}`,
        address,
      )
    return [
      printable(`${topic.device === undefined ? 'Node' : 'Device'} ${ownerName(topic)}`),
      ...staleLine,
      facts ? chalk.dim(printable(facts)) : chalk.yellow('No birth was seen, so aliases and signs are not known.'),
    ]
  }
}

const roomIn = (size: PaneSize): Split => split(size, Math.floor(size.height / 4))

function metricText(metric: MetricState): string {
  const unit = metric.properties?.engUnit
  return printable(`${metricValueText(metric)}${typeof unit === 'string' ? ` ${unit}` : ''}`.slice(0, MAX_VALUE_LENGTH))
}

/** Such as `3 nodes, 1 stale`. Empty if there are none. */
function countsOf(endpoints: Endpoint[], kind: string): string {
  const stale = endpoints.filter((each) => each.stale).length
  return endpoints.length === 0
    ? ''
    : `${plural(endpoints.length, kind)}${stale > 0 ? `, ${formatCount(stale)} stale` : ''}`
}

function stateText({ endpoint, metric }: SparkplugRow): string {
  if (endpoint?.stale) return chalk.red(metric ? '  stale' : '○ stale')
  if (endpoint === undefined || metric) return ''
  return endpoint.birth ? chalk.green('● online') : chalk.yellow('? no birth')
}
