import chalk from 'chalk'
import type {
  Cause,
  ClientRef,
  ContentView,
  DeliveryView,
  HopView,
  Inference,
  PermitView,
  PublisherView,
} from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { formatBytes, formatCount } from '../layout/format.js'
import { cutTo } from '../layout/width.js'
import { wrap } from '../layout/wrap.js'
import { decodedLines, decodedText, formatLabel } from './decoded-text.js'

// The tree that trace and route-test share. All text from clients is escaped here with `printable`.

const MAX_DELIVERIES = 12
const MAX_PAYLOAD_WIDTH = 160
const HEX_BYTES = 20
export const WAIT_REASONS = {
  offline: 'offline',
  'window-full': 'its window is full',
  'link-busy': 'behind other messages',
  node: 'waiting for its node',
  unseen: 'not sent yet',
}

export interface TreeBranch {
  text: string
  children?: TreeBranch[]
}

export const good = (text: string): string => `${chalk.green('✓')} ${text}`
export const bad = (text: string): string => chalk.red(`✗ ${text}`)
export const topicText = (topic: string): string => chalk.bold.cyan(printable(topic))
export const atLine = (line: number | undefined): string => (line === undefined ? '' : ` (line ${line})`)
export const onNode = (node: string | undefined): string =>
  node === undefined ? '' : ` on ${chalk.blue(printable(node))}`

export const inferredMark = ({ inferred }: Inference): string => (inferred ? chalk.dim('(inferred)') : '')

export function spaced(...parts: (string | false | undefined)[]): string {
  let text = ''
  for (const part of parts) if (part) text = text ? `${text}  ${part}` : part
  return text
}

/** Each line begins with a line break, so that the result can be appended to a heading. */
export function drawBranches(branches: TreeBranch[], indent = '', columns?: number): string {
  let output = ''
  branches.forEach(({ text, children }, index) => {
    const last = index === branches.length - 1
    const stem = `${indent}${last ? '   ' : '│  '}`
    const lead = `${chalk.dim(`${indent}${last ? '└─' : '├─'}`)} `
    output += `\n${wrap(lead, `${chalk.dim(stem)}  `, text, columns)}`
    if (children) output += drawBranches(children, stem, columns)
  })
  return output
}

export function whoText({ clientId, username, address }: ClientRef): string {
  if (!clientId) return chalk.bold(printable(address ?? 'the broker'))
  const details = username && address ? `${username} at ${address}` : username || address || ''
  return `${chalk.bold(printable(clientId))}${details && chalk.dim(` (${printable(details)})`)}`
}

const KINDS = {
  client: '',
  will: 'the will of ',
  route: 'a route, for ',
  bridge: 'bridge ',
  api: 'the API: ',
  plugin: 'plugin ',
}

export function publisherText(from: PublisherView): string {
  if (from.kind === 'unknown') return chalk.dim('an unseen sender')
  return from.kind === 'system' ? 'the broker' : `${KINDS[from.kind]}${whoText(from)}`
}

export function recipientText({ clientId, bridge }: Pick<DeliveryView, 'clientId' | 'bridge'>): string {
  return bridge === undefined
    ? chalk.bold(printable(clientId))
    : `${chalk.magenta('bridge')} ${chalk.bold(printable(bridge))}`
}

export const causeText = ({ reason = '', key, code }: Cause): string =>
  printable(key === undefined || code === 'denied' ? reason : `${reason} (${key})`)

export const flagsText = ({ qos, retain }: Pick<HopView, 'qos' | 'retain'>): string =>
  `${chalk.dim(`qos ${qos}`)}${retain ? ` ${chalk.yellow('retain')}` : ''}`

export const permitBranch = ({ allowed, why }: PermitView): TreeBranch => ({
  text: allowed ? good(chalk.dim(printable(why))) : bad(`denied: ${printable(why)}`),
})

/** One line, cut if it is long: the decoded value, or else the bytes with the reason. */
export function payloadText(content: ContentView, room: number): string {
  const { format, decoded, decodeError, size } = content
  if (decoded === undefined)
    return spaced(bytesText(content, room), decodeError && chalk.yellow(printable(decodeError)))
  const whole = printable(decodedText(format, decoded).slice(0, 4 * MAX_PAYLOAD_WIDTH))
  const label = ` (${printable(formatLabel(content))}, ${formatBytes(size)})`
  return cutTo(whole, Math.max(1, Math.min(room - label.length, MAX_PAYLOAD_WIDTH))) + chalk.dim(label)
}

const isBinary = (start: string, encoding?: string): boolean => encoding === 'base64' || /[^\P{Cc}\t\n\r]/u.test(start)
const hexOf = (bytes: Buffer): string => chalk.magenta(bytes.toString('hex').replace(/..\B/g, '$& '))

/** All that is known of a payload, in lines. */
export function wholePayload(content: ContentView): string[] {
  const { format, decoded, decodeError, size, payload, preview, encoding } = content
  const kept = payload ?? preview
  if (!kept) return [bytesText(content, Infinity)]
  if (decoded !== undefined && (format !== 'json' || encoding))
    return [
      ...decodedLines(format, decoded).map(printable),
      chalk.dim(`(${printable(formatLabel(content))}, ${formatBytes(size)})`),
    ]
  const bytes = Buffer.from(kept, encoding)
  const lines = isBinary(kept, encoding)
    ? Array.from({ length: Math.ceil(bytes.length / HEX_BYTES) }, (_, row) =>
        hexOf(bytes.subarray(row * HEX_BYTES, (row + 1) * HEX_BYTES)),
      )
    : kept.split('\n').map(printable)
  if (payload === undefined)
    lines.push(chalk.yellow(`cut: only ${formatBytes(bytes.length)} of ${formatBytes(size)} were kept`))
  return decodeError ? [...lines, chalk.yellow(printable(decodeError))] : lines
}

/** Text as it is, and anything else in hex. */
function bytesText({ size, payload, preview, encoding }: ContentView, room: number): string {
  if (size === 0) return chalk.dim('(empty)')
  const kept = payload ?? preview
  if (!kept) return chalk.dim(`(${formatBytes(size)}, not kept)`)
  const total = (): string => chalk.dim(` (${formatBytes(size)})`)
  const start = kept.slice(0, 4 * MAX_PAYLOAD_WIDTH)
  if (isBinary(start, encoding))
    return `${hexOf(Buffer.from(start, encoding).subarray(0, HEX_BYTES))}${size > HEX_BYTES ? '…' : ''}${total()}`
  // Line breaks in JSON are only layout.
  const text = printable(/^\s*[{[]/.test(start) ? start.trim().replace(/[\r\n]\s*/g, ' ') : start)
  const width = Math.min(room, MAX_PAYLOAD_WIDTH)
  const whole = payload === start && cutTo(text, width) === text
  return whole ? text : `${cutTo(`${text}…`, width - 12)}${total()}`
}

function recipientLine(delivery: DeliveryView, { forecast, home }: TreeStyle): string {
  const { outcome, filter, qos, waiting, code, node, remoteTopic } = delivery
  const who = `${recipientText(delivery)}${onNode(node ?? home)}  ${chalk.dim(`${printable(filter)} qos ${qos}`.trimStart())}`
  // The recipient's node reports the outcome in a later line.
  const as = remoteTopic === undefined ? '' : ` as ${printable(remoteTopic)}`
  const label = forecast
    ? `would be ${outcome}${outcome === 'sent' || outcome === 'queued' ? as : ''}`
    : node !== undefined && outcome === 'sent'
      ? 'forwarded'
      : outcome
  if (outcome === 'sent') return `${chalk.green('→')} ${who}  ${chalk.green(label)}`
  if (waiting === 'unseen') return `${chalk.yellow('…')} ${who}  ${chalk.yellow(WAIT_REASONS.unseen)}`
  if (outcome === 'queued')
    return `${chalk.yellow('…')} ${who}  ${chalk.yellow(`${label}: ${WAIT_REASONS[waiting ?? 'link-busy']}`)}`
  if (code === 'no-local') return `${chalk.dim('·')} ${who}  ${chalk.dim(`left out: ${causeText(delivery)}`)}`
  return `${chalk.red('✗')} ${who}  ${chalk.red(`${label}: ${causeText(delivery)}`)}`
}

/** If there are too many to show, failed deliveries come first. */
function deliveryBranches({ deliveries, otherDeliveries }: HopView, style: TreeStyle): TreeBranch[] {
  const rank = ({ outcome }: DeliveryView): number => ['dropped', 'denied', 'queued', 'sent'].indexOf(outcome)
  const ordered =
    deliveries.length > MAX_DELIVERIES ? deliveries.toSorted((one, other) => rank(one) - rank(other)) : deliveries
  const branches = ordered
    .slice(0, MAX_DELIVERIES)
    .map((delivery) => ({ text: spaced(recipientLine(delivery, style), inferredMark(delivery)) }))
  if (deliveries.length <= MAX_DELIVERIES && !otherDeliveries) return branches
  const rest = new Map<string, number>()
  for (const { outcome } of ordered.slice(MAX_DELIVERIES)) rest.set(outcome, (rest.get(outcome) ?? 0) + 1)
  const counts = [...rest].map(([outcome, count]) => `${formatCount(count)} more ${outcome}`)
  if (otherDeliveries) counts.push(`${formatCount(otherDeliveries)} to other clients`)
  return [...branches, { text: chalk.dim(`and ${counts.join(', ')}`) }]
}

export interface TreeStyle {
  /** For route-test: says what would happen, because nothing was sent. */
  forecast?: boolean
  /** In a cluster: the node of the recipients that have no `node` field. */
  home?: string
  /** The branch for a hop without subscribers. */
  unwanted?(hop: HopView): TreeBranch
  /** Extra branches for a hop with subscribers. */
  remarks?(hop: HopView): TreeBranch[]
  /** The suffix of a copy's line. */
  suffix?(hop: HopView): string
}

/** The branches below the first hop: its recipients, then each route's copy with its own recipients. */
export function hopBranches(hops: HopView[], style: TreeStyle = {}): TreeBranch[] {
  if (hops.length === 1) return ownBranches(hops[0], style)
  const below = new Map<string | undefined, TreeBranch[]>()
  for (const hop of hops) {
    const children = ownBranches(hop, style)
    below.set(hop.id, children)
    if (hop.route === undefined) continue
    const { source, target, line } = hop.route
    const route = chalk.dim(printable(`route ${source} → ${target}${atLine(line)}`))
    const changed = hop.qos !== hops[0].qos || hop.retain || hops[0].retain
    const text = spaced(
      `${chalk.blue('↳')} ${topicText(hop.topic)}`,
      changed && flagsText(hop),
      route,
      style.suffix?.(hop),
    )
    below.get(hop.parent)?.push({ text, children })
  }
  return below.get(hops[0].id) ?? []
}

export function unwantedBranch({ retain }: HopView): TreeBranch {
  return { text: retain ? chalk.dim('∅ no subscribers now') : chalk.yellow('∅ no subscribers') }
}

/** The outcome of one hop, without its copies. */
function ownBranches(hop: HopView, style: TreeStyle): TreeBranch[] {
  const { unwanted = unwantedBranch, remarks } = style
  const branches: TreeBranch[] = hop.notRetained ? [{ text: bad(`not retained: ${hop.notRetained}`) }] : []
  if (hop.outcome === 'no-subscribers') branches.push(unwanted(hop))
  else if (hop.outcome === 'unseen') branches.push({ text: chalk.yellow('∅ no client of the proxy was sent it') })
  else if (hop.outcome !== 'routed') branches.push({ text: bad(`${hop.outcome}: ${causeText(hop)}`) })
  branches.push(...deliveryBranches(hop, style))
  if (hop.outcome === 'routed' && remarks) branches.push(...remarks(hop))
  return branches
}
