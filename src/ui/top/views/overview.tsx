import chalk from 'chalk'
import { Box } from 'ink'
import type { ReactNode } from 'react'
import type { Sample } from '../../../observe/monitoring/monitor.js'
import { printable } from '../../../text/printable.js'
import { formatAge, formatBytes } from '../../layout/format.js'
import { onNode, payloadText } from '../../trace/message-tree.js'
import { type Activity, readActivity } from '../snapshot.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { type GridColumn, grid } from '../widgets/grid.js'
import { countCell, rateCell, shortCount, shortRate } from '../widgets/numbers.js'
import { inside, Lines, Panel, parts } from '../widgets/panel.js'
import { Charts, type Series, sparkline } from '../widgets/series.js'
import { clip, dotted, spread } from '../widgets/text.js'
import { type HealthList, healthLists } from './health-lists.js'

/** From this height on, each rate gets its own chart. */
const TALL = 34

const CLIENT_COLUMNS: GridColumn<Activity['clients'][number]>[] = [
  { title: 'client', share: 2, keepEnd: true, text: ({ clientId, node }) => printable(clientId) + onNode(node) },
  { title: 'user', needs: 56, text: ({ username }) => chalk.dim(printable(username ?? '-')) },
  { title: 'rate', width: 8, right: true, text: ({ rate }) => rateCell(rate) },
  { title: 'in', width: 6, right: true, text: ({ published }) => countCell(published) },
  { title: 'out', width: 6, right: true, needs: 44, text: ({ delivered }) => countCell(delivered) },
  { title: 'queue', width: 6, right: true, needs: 64, text: ({ queued }) => countCell(queued, chalk.yellow) },
]

const TOPIC_COLUMNS: GridColumn<Activity['topics'][number]>[] = [
  { title: 'topic', keepEnd: true, text: ({ topic, node }) => chalk.cyan(printable(topic)) + onNode(node) },
  { title: 'rate', width: 8, right: true, text: ({ rate }) => rateCell(rate) },
  { title: ' last value', needs: 64, text: (row) => ` ${payloadText(row, Infinity)}` },
]

export class Overview implements View {
  readonly title = 'Overview'
  private activity: Activity = { history: [], clients: [], topics: [], listeners: [], bridges: [] }

  private loaded = false

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    if (refresh)
      this.activity = await readActivity(api, Math.max(1, this.context.size.height), {
        signal,
        cluster: this.context.cluster,
      })
    this.loaded = true
  }

  bindings(): KeyBinding[] {
    return []
  }

  draw({ width, height }: PaneSize): ReactNode {
    const { clients, topics } = this.activity
    const { alarms } = this.context.status
    const lists = healthLists(this.activity)
    const most = Math.max(1, Math.floor(height / 10))
    const traffic = height >= TALL ? Math.floor(0.36 * height) : 6
    const alarmsHeight = alarms.length === 0 ? 0 : 2 + Math.min(alarms.length, most)
    const healthHeight = 2 + Math.min(Math.max(1, ...lists.map(({ rows }) => rows.length)), most + 1)
    const [left, right] = parts(width, 2).map((half) => ({
      width: half,
      height: height - traffic - alarmsHeight - healthHeight,
    }))
    const busiest = <Row,>(title: string, rows: Row[], columns: GridColumn<Row>[], size: PaneSize): ReactNode => {
      const room = inside(size)
      const lines =
        rows.length > 0
          ? grid(rows.slice(0, room.height), columns, room.width - 1)
          : [chalk.dim(this.loaded ? 'None yet.' : 'Reading…')]
      return <Panel {...size} title={title} lines={lines} />
    }
    return (
      <>
        {this.traffic({ width, height: traffic })}
        {alarms.length > 0 && this.alarms({ width, height: alarmsHeight })}
        <Box>
          {busiest('Busiest clients', clients, CLIENT_COLUMNS, left)}
          {busiest('Busiest topics', topics, TOPIC_COLUMNS, right)}
        </Box>
        <Box>
          {parts(width, lists.length).map((share, at) => (
            <HealthPanel key={lists[at].title} width={share} height={healthHeight} {...lists[at]} />
          ))}
        </Box>
      </>
    )
  }

  private traffic(size: PaneSize): ReactNode {
    const valuesOf = (key: keyof Sample): number[] => this.activity.history.map((sample) => sample[key])
    const series: Series[] = [
      { name: 'Received', values: valuesOf('received'), format: shortRate, paint: chalk.green },
      { name: 'Sent', values: valuesOf('sent'), format: shortRate, paint: chalk.cyan },
      { name: 'Dropped', values: valuesOf('dropped'), format: shortRate, paint: chalk.red },
      { name: 'Clients', values: valuesOf('clients'), format: shortCount, paint: chalk.blue },
    ]
    const { subscriptions, retained, messages, storage } = this.context.status
    const holding = chalk.dim(
      dotted(
        `${shortCount(subscriptions)} subscriptions`,
        `${shortCount(retained)} retained`,
        `${shortCount(messages.held)} waiting`,
        `${formatBytes(storage.bytes)} stored`,
      ),
    )
    const { width, height } = inside(size)
    if (height <= series.length) {
      return <Panel {...size} title="Traffic" note={holding} lines={series.map((each) => sparkline(each, width - 1))} />
    }
    const totals = dotted(
      `${shortCount(messages.received)} received`,
      `${shortCount(messages.sent)} sent`,
      `${shortCount(messages.dropped)} dropped`,
      `${shortCount(messages.unmatched)} unmatched`,
    )
    return (
      <>
        <Charts width={size.width} height={size.height - 1} series={series} />
        <Lines
          width={size.width}
          lines={[spread(`  ${holding}`, size.width < 130 ? '' : `${chalk.dim(totals)}  `, size.width)]}
        />
      </>
    )
  }

  private alarms(size: PaneSize): ReactNode {
    const { width, height } = inside(size)
    const alarms = this.context.status.alarms.toSorted((a, b) => a.severity.localeCompare(b.severity))
    const lines = alarms.slice(0, height).map(({ severity, summary, since, node }) => {
      const paint = severity === 'critical' ? chalk.red : chalk.yellow
      return spread(
        paint(`▲ ${printable(node === undefined ? summary : `${node}: ${summary}`)}`),
        width < 100 ? '' : chalk.dim(formatAge(since)),
        width - 1,
      )
    })
    const note = chalk.dim(dotted(alarms.length > height && `${alarms.length - height} more`, 'Doctor has the fixes'))
    return <Panel {...size} title="Alarms" note={note} lines={lines} />
  }
}

/** Rows that are down come first, in case not all fit. */
function HealthPanel({ title, rows, ...size }: PaneSize & HealthList): ReactNode {
  const { width, height } = inside(size)
  const lines = rows
    .toSorted((a, b) => Number(a.up) - Number(b.up))
    .slice(0, height)
    .map(({ name, up, facts }) =>
      spread(
        `${up ? chalk.green('●') : chalk.red('○')} ${printable(name)}`,
        (up ? chalk.dim : chalk.red)(clip(printable(facts), width - 10)),
        width - 1,
      ),
    )
  const note = rows.length > height ? chalk.dim(`${rows.length - height} more`) : ''
  return <Panel {...size} title={title} note={note} lines={lines} />
}
