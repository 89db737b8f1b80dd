import chalk from 'chalk'
import { isFailure } from '../../mqtt/reasons.js'
import {
  type Connected,
  type DeliveryFacts,
  type Disconnected,
  describeLastSent,
  describeOthersAffected,
  type Facts,
  type HopView,
  isProblem,
  type MessageLine,
  type OperationFacts,
  type PacketFacts,
  type Reloaded,
  type Stamp,
  type TraceLine,
} from '../../observe/trace/lines.js'
import { andMore } from '../../text/phrases.js'
import { printable } from '../../text/printable.js'
import { formatBytes, formatCount, formatDuration, plural } from '../layout/format.js'
import { localClock, localTime } from '../layout/local-time.js'
import { cutTo, widthOf } from '../layout/width.js'
import { wrap } from '../layout/wrap.js'
import { gapCause } from './coverage-text.js'
import {
  bad,
  causeText,
  drawBranches,
  flagsText,
  good,
  hopBranches,
  inferredMark,
  onNode,
  payloadText,
  permitBranch,
  publisherText,
  recipientText,
  spaced,
  type TreeBranch,
  topicText,
  WAIT_REASONS,
  wholePayload,
  whoText,
} from './message-tree.js'

const INDENT = '  '
const CLOCK_WIDTH = 13
const BELOW_CLOCK = ' '.repeat(CLOCK_WIDTH + 2)
const UNLIMITED = Number.POSITIVE_INFINITY
const MAX_FIELDS_WIDTH = 300
const NOTICEABLE_LAG_MS = 100
const SESSION_ENDS = {
  disconnected: 'it was set to end with its connection',
  expired: 'it expired',
  'clean-start': 'its client came back with a clean start',
  deleted: 'an operator deleted it',
  abandoned: 'it was long offline, with a full backlog',
  'id-collision': 'the cluster that its broker joined has a session with its client id',
  'owner-left': 'another user took its client id',
}

/** In a flood, many lines share a millisecond. */
const latest = { time: '', clock: '' }

/** In local time. */
export function clock(time: string): string {
  if (time !== latest.time) {
    latest.time = time
    latest.clock = `${localClock(time)}${time.slice(19, 23)}`
  }
  return latest.clock
}

const nodeLabel = ({ cluster, node }: Stamp): string => (cluster ? `${chalk.blue(`[${printable(node)}]`)} ` : '')

const timed = (line: Stamp, text: string, columns?: number): string =>
  wrap(`${chalk.dim(clock(line.time))} `, BELOW_CLOCK, nodeLabel(line) + text, columns)

/** Routine client events are dimmed. */
const dimmed = (clientId = '', text: string): string => chalk.dim(printable(`${clientId} ${text}`))

/** The last digits of an id, which are enough to pair a message with its later deliveries. */
const shortId = ({ id }: { id?: string }): string => (id && /:\d+$/.test(id) ? chalk.dim(`#${id.slice(-4)}`) : '')

/** Shows the id only if delivery lines may follow. */
const shortIdIfPending = (hop: HopView): string =>
  hop.deliveries.some(
    ({ outcome, qos, node }) => node !== undefined || outcome === 'queued' || (outcome === 'sent' && qos > 0),
  )
    ? shortId(hop)
    : ''

function repeats({ count = 1, firstTime }: Stamp): string | false {
  return count > 1 && chalk.yellow(`×${formatCount(count)}${firstTime ? ` since ${clock(firstTime).slice(0, 8)}` : ''}`)
}

/** A message and its copies. With `full`, its payload and properties are not cut. */
export function renderMessage(
  lines: MessageLine[],
  columns = process.stdout.columns ?? UNLIMITED,
  full = false,
): string {
  const [first] = lines
  const { permit, plugins = [], publishedTopic, properties } = first
  const [what, who] = [
    spaced(topicText(first.topic), flagsText(first)),
    spaced(`from ${publisherText(first.from)}`, inferredMark(first)),
  ]
  const end = spaced(repeats(first), shortIdIfPending(first))
  const heading = spaced(what, who, end)
  const oneLine = columns === UNLIMITED || CLOCK_WIDTH + widthOf(nodeLabel(first) + heading) <= columns
  const branches: TreeBranch[] = permit?.allowed ? [permitBranch(permit)] : []
  if (first.answer !== undefined) branches.push(...answerBranches(first))
  if (first.replayed) branches.push({ text: chalk.dim('retained from earlier, and sent on subscribing') })
  if (publishedTopic !== undefined) branches.push({ text: chalk.dim(`published to ${printable(publishedTopic)}`) })
  for (const { by, what, stopped } of plugins) {
    if (!stopped) branches.push({ text: `${chalk.magenta(`plugin ${printable(by)}`)} ${printable(what)}` })
  }
  branches.push(...hopBranches(lines, { suffix: shortIdIfPending, home: first.cluster && first.node }))
  const content = oneLine ? [] : [who]
  if (!full) content.push(payloadText(first, columns - 6))
  if (properties) content.push(chalk.dim(fieldsText(properties, full ? UNLIMITED : MAX_FIELDS_WIDTH)))
  const bar = `${chalk.dim(`${INDENT}│`)}  `
  let output = oneLine ? timed(first, heading, UNLIMITED) : timed(first, spaced(what, end), columns)
  for (const text of content) output += `\n${wrap(bar, bar, text, columns)}`
  if (full) for (const text of wholePayload(first)) output += `\n${bar}${text}`
  return output + drawBranches(branches, INDENT, columns)
}

/** A refusal shows as the message's outcome. */
function answerBranches({ answer }: MessageLine): TreeBranch[] {
  if (!answer) return [{ text: chalk.yellow('… the broker has not answered') }]
  return isFailure(answer.reasonCode) ? [] : [{ text: good(chalk.dim(`${answer.packet} after ${answer.ms} ms`)) }]
}

/** Any line but a message's. */
export function renderEvent(line: Exclude<Facts, { type: 'message' }> & Stamp, columns?: number): string {
  const { text, children = [] } = eventBranch(line)
  return (
    timed(line, spaced(text, 'inferred' in line && inferredMark(line), line.type !== 'gap' && repeats(line)), columns) +
    drawBranches(children, INDENT, columns)
  )
}

/** The event in words, on one line and without its time. */
export const eventText = (line: Exclude<Facts, { type: 'message' }> & Stamp): string => eventBranch(line).text

export const renderSkipped = (count: number): string =>
  chalk.yellow(`… skipped ${plural(count, 'event')} that came faster than they were read; narrow the trace to see all`)

export function renderNodeChange(line: Extract<TraceLine, { type: `node-${string}` }>): string {
  if (line.type === 'node-attached') return chalk.dim(printable(`… node ${line.node} is traced from here on`))
  return chalk.yellow(printable(`… node ${line.node} is not traced until it is back. ${line.reason}`))
}

function eventBranch(facts: Exclude<Facts, { type: 'message' }> & Stamp): TreeBranch {
  if (facts.type === 'delivery') return { text: deliveryText(facts) }
  const who = whoText(facts)
  const failed = (text: string): TreeBranch => ({ text: `${chalk.red('✗')} ${who} ${chalk.red(printable(text))}` })
  switch (facts.type) {
    case 'connected':
      return { text: `${chalk.green('●')} ${who} ${chalk.dim(`connected: ${connectOptionsText(facts)}`)}` }
    case 'disconnected':
      return disconnectBranch(facts)
    case 'refused':
      return failed(`refused: ${facts.reason}`)
    case 'subscribed':
      return {
        text: `${chalk.blue('+')} ${dimmed(facts.clientId, `subscribed to ${facts.filter} qos ${facts.qos}`)}`,
      }
    case 'unsubscribed':
      return { text: `${chalk.blue('-')} ${dimmed(facts.clientId, `unsubscribed from ${facts.filter}`)}` }
    case 'subscription-refused':
      return failed(`may not subscribe to ${facts.filter}: ${facts.reason}`)
    case 'will':
      return {
        text: `${chalk.yellow('!')} the will of ${who} fired on ${topicText(facts.topic)}: ${printable(facts.reason)}`,
      }
    case 'dead-letter': {
      const what =
        facts.topic === undefined ? plural(facts.messages, 'message') : `a message on ${topicText(facts.topic)}`
      const kept = facts.code === 'lost' ? '' : `kept as dead letters: ${what}${facts.clientId ? ` for ${who}` : ''}: `
      return { text: `${chalk.red('!')} ${kept}${printable(facts.reason)}` }
    }
    case 'session-ended':
      return { text: `${chalk.dim('○')} the session of ${who} ended: ${SESSION_ENDS[facts.code]}` }
    case 'packet':
      return { text: packetText(facts) }
    case 'fault':
      return { text: `${chalk.magenta('↯ fault')} for ${who}: ${printable(facts.reason)}` }
    case 'broker-started': {
      const started = `the ${facts.proxy ? 'proxy' : 'broker'} started`
      return { text: facts.clean ? chalk.dim(started) : chalk.red(`${started} after a crash`) }
    }
    case 'broker-stopped':
      return { text: chalk.dim(`the ${facts.proxy ? 'proxy' : 'broker'} stopped`) }
    case 'reloaded':
      return { text: reloadText(facts) }
    case 'alarm':
      return {
        text:
          facts.state === 'raised'
            ? chalk.red(printable(`! alarm: ${facts.summary}`))
            : chalk.dim(printable(`alarm cleared: ${facts.title}`)),
      }
    case 'operation':
      return { text: operationText(facts) }
    case 'gap':
      return { text: chalk.yellow(`… not covered until ${localTime(facts.until, facts.time)}: ${gapCause(facts)}`) }
  }
}

function reloadText({ changed, changes, refused }: Reloaded): string {
  if (refused !== undefined) return bad(printable(`a reload was refused: ${refused}`))
  return `${chalk.magenta('config reloaded:')} ${printable(andMore(changed, changes) || 'nothing changed')}`
}

function operationText({ operation, clientId, subject, by, failed }: OperationFacts): string {
  const what = [operation.replaceAll('.', ' '), clientId, subject].filter(Boolean).join(' ')
  return `${chalk.magenta('operator:')} ${printable(what)} ${chalk.dim(printable(`(${by}${failed ? '; it failed' : ''})`))}`
}

function deliveryText(facts: DeliveryFacts): string {
  const { outcome, topic, ms = 0, retained, from } = facts
  const who = recipientText(facts) + onNode(facts.boundFor)
  const what = topic === undefined ? 'messages' : chalk.cyan(printable(topic))
  const took = ms < 1000 ? `${ms} ms` : formatDuration(ms)
  if (outcome === 'acknowledged') return spaced(good(`${who} acknowledged ${what} after ${took}`), shortId(facts))
  if (outcome === 'queued')
    return spaced(
      `${chalk.yellow('…')} ${what} is queued for ${who}: ${WAIT_REASONS[facts.waiting ?? 'link-busy']}`,
      shortId(facts),
    )
  if (outcome !== 'sent') return spaced(bad(`${who} missed ${what}: ${causeText(facts)}`), shortId(facts))
  const how =
    retained && from
      ? `, ${chalk.yellow('retained')} ${took} ago by ${publisherText(from)}`
      : facts.ms === undefined
        ? ''
        : ` after ${took} in its queue`
  return spaced(`${chalk.green('→')} ${who} was sent ${what}${how}`, shortId(facts))
}

function connectOptionsText({ mqtt, keepalive, expiry, resumed }: Connected): string {
  const life = expiry === null ? 'for ever' : `for ${formatDuration(1000 * expiry)}`
  const session = expiry === 0 ? 'session not kept' : `session kept ${life}`
  return `MQTT ${mqtt}, ${keepalive ? `keepalive ${keepalive}s` : 'no keepalive'}, ${session}${resumed ? ', resumed' : ''}`
}

function disconnectBranch(facts: Disconnected): TreeBranch {
  const { reason, connectedMs, lastSent, waiting, lagMs = 0 } = facts
  const words = `disconnected after ${formatDuration(connectedMs)}: ${printable(reason)}`
  if (!isProblem(facts)) return { text: `${chalk.dim('○')} ${dimmed(facts.clientId, words)}` }
  const others = describeOthersAffected(facts)
  const details = [
    lastSent && `last sent to it: ${describeLastSent(lastSent)}${lastSent.justBefore ? ', just before' : ''}`,
    waiting > 0 && `${plural(waiting, 'message')} queued for it`,
    others && `disconnected at the same moment: ${others}`,
    lagMs >= NOTICEABLE_LAG_MS && `the broker was blocked for ${lagMs} ms in the minute before`,
  ]
  const paint = facts.code === 'connection-lost' ? chalk.yellow : chalk.red
  const children = details.flatMap((detail) => (detail ? { text: chalk.dim(printable(detail)) } : []))
  return { text: `${paint('○')} ${whoText(facts)} ${paint(words)}`, children }
}

function fieldsText(fields: object, width = MAX_FIELDS_WIDTH): string {
  const shown = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null)
  const text = shown.map(([name, value]) => `${name}=${typeof value === 'string' ? value : JSON.stringify(value)}`)
  return cutTo(printable(text.join(' ').slice(0, 2 * width)), width)
}

function packetText({ clientId, address, direction, packet, size, fields }: PacketFacts): string {
  const way = direction === 'in' ? chalk.blue(`⇒ ${packet}`) : chalk.magenta(`⇐ ${packet}`)
  return spaced(
    `${whoText(clientId ? { clientId } : { address })} ${way}`,
    fieldsText(fields),
    chalk.dim(formatBytes(size)),
  )
}
