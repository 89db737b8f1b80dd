import chalk from 'chalk'
import type { BlindSpot } from '../../observe/source/event-source.js'
import type { Gap } from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { plural } from '../layout/format.js'
import { localTime, zoneOf } from '../layout/local-time.js'
import { wrap } from '../layout/wrap.js'

const GAP_REASONS = new Map(
  Object.entries({
    'not-started': 'the recording had not started',
    ended: 'the recording had ended',
    down: 'the broker was down',
    'proxy-down': 'the proxy was not running',
    overwritten: 'it has made room for newer events',
    thinned: 'the busiest senders were thinned',
    excluded: 'recorder.exclude keeps them off the disk',
    'disk-full': 'the disk was short of space',
    'write-failed': 'the recording could not be written',
    damaged: 'that part of the recording is damaged',
    off: 'the recorder was off',
    packets: 'packets are not recorded',
    'too-many': 'so many clients had problems that some were left out',
    limit: 'only the newest messages were read',
    'topics-limit': 'topics and retained messages are known only from later messages',
    sampled: 'rhythms and shapes were learned from samples',
    skipped: 'the trace skipped events',
    unreadable: "a connection's bytes were no longer MQTT",
    disconnected: 'the connection to the broker was lost',
    'node-gone': 'that node has gone, and its recording is in its data folder',
    'node-lost': 'the trace lost a node',
  }),
)

const BLIND_SPOTS: Record<BlindSpot, string> = {
  senders: 'who sent a message',
  recipients: 'who got it',
  clients: 'connects and subscriptions',
  permits: 'access rules',
  queues: 'queues',
  'other-clients': 'clients that connect by another way',
  untraced: "what the trace's filters left out",
}

/** Why the events are missing, and how many. */
export function gapCause({ reason, count, events, clientId, filter }: Partial<Gap> & { reason: string }): string {
  const amounts = [count && plural(count, 'message'), events && plural(events, count ? 'other event' : 'event')]
  const missing = [amounts.filter(Boolean).join(' and '), filter && `on ${filter}`, clientId && `from ${clientId}`]
    .filter(Boolean)
    .join(' ')
  return printable(`${GAP_REASONS.get(reason) ?? reason}${missing && ` (${missing})`}`)
}

/** What an answer does not cover, a line for each cause. */
export function coverageNotes(
  { gaps, blindSpots }: { gaps: Gap[]; blindSpots: readonly BlindSpot[] },
  columns?: number,
): string[] {
  const notes = gaps.map((gap, index) => {
    const where = gap.cluster ? ` on ${printable(gap.node)}` : ''
    const zone = index === 0 ? ` ${zoneOf(gap.until)}` : ''
    return `Not covered${where}${gap.intermittent ? ' at times' : ''} between ${localTime(gap.time)} and ${localTime(gap.until, gap.time)}${zone}: ${gapCause(gap)}.`
  })
  if (blindSpots.length > 0)
    notes.push(`This source cannot see: ${blindSpots.map((spot) => BLIND_SPOTS[spot]).join(', ')}.`)
  return notes.map((note) => wrap(chalk.yellow('… '), '  ', chalk.yellow(note), columns))
}
