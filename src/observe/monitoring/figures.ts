import type { Broker } from '../../broker/broker.js'
import { type Counters, countPackets } from '../../broker/counters.js'
import { DROPS, type DropReason } from '../../broker/drops.js'
import { PACKET_NAMES, PUBLISH } from '../../mqtt/packet.js'

/** One row of the table that `$SYS`, `hubctl metrics`, status logging and Prometheus all read. */
export interface Figure {
  /** Its topic under `stats/` or `metrics/`. */
  name: string
  /** A stat is a level; a metric counts since the broker started. */
  section: 'stats' | 'metrics'
  help: string
  /** For a family: what its members' keys are. They come from a fixed set, never from a client. */
  label?: string
  read(): number | Record<string, number>
}

export type Readings = Record<Figure['section'], Record<string, number>>

type Row = (name: string, help: string, read: Figure['read'], label?: string) => Figure
export const stat: Row = (name, help, read, label) => ({ name, section: 'stats', help, read, label })
export const metric: Row = (name, help, read, label) => ({ name, section: 'metrics', help, read, label })

const sum = (values: Iterable<number>): number => [...values].reduce((total, value) => total + value, 0)
const typeOf = (packet: string): number => PACKET_NAMES.indexOf(packet.toUpperCase())

/** A family's members become `name/key`. */
export function readFigures(figures: Figure[]): Readings {
  const readings: Readings = { stats: {}, metrics: {} }
  for (const { name, section, read } of figures) {
    const value = read()
    if (typeof value === 'number') readings[section][name] = value
    else for (const [key, member] of Object.entries(value)) readings[section][`${name}/${key}`] = member
  }
  return readings
}

/** Drops that neither MQTT nor the client asked for. */
export function unexpectedDrops({ drops }: Counters): number {
  let count = 0
  for (const reason in drops) if (!DROPS[reason as DropReason].expected) count += drops[reason as DropReason]
  return count
}

/** The levels whose peaks are kept. */
export class Levels {
  private readonly levels: { name: string; what: string; read: () => number; peak: number }[]

  constructor({ sessions, subscriptions, retained }: Broker) {
    const level = (name: string, what: string, read: () => number) => ({ name, what, read, peak: 0 })
    this.levels = [
      level('clients', 'Connected clients', () => sessions.online),
      level('sessions', 'Sessions, online and offline', () => sessions.size),
      level('subscriptions', 'Subscriptions', () => subscriptions.count),
      level('subscribers', 'Pairs of a filter and a subscriber', () => subscriptions.count),
      level('topics', 'Distinct filters of subscriptions and routes', () => subscriptions.trie.size),
      level('routes', 'Entries of the routing table, one a filter', () => subscriptions.trie.size),
      level('retained', 'Retained messages', () => retained.count),
    ]
  }

  readonly notePeaks = (): void => {
    for (const level of this.levels) level.peak = Math.max(level.peak, level.read())
  }

  figures(): Figure[] {
    return this.levels.flatMap((level) => [
      stat(`${level.name}/count`, level.what, level.read),
      stat(`${level.name}/max`, `${level.what}: the most since the start`, () => Math.max(level.peak, level.read())),
    ])
  }
}

export function trafficFigures({ counters }: Broker): Figure[] {
  const packets = (packet: string, way: 'received' | 'sent', name = `packets/${packet}`): Figure =>
    metric(name, `${packet.toUpperCase()} packets ${way}`, () => countPackets(counters[way], typeOf(packet)))
  const acks = ['puback', 'pubrec', 'pubrel', 'pubcomp']
  return [
    metric('bytes/received', 'Bytes of MQTT received', () => counters.bytesReceived),
    metric('bytes/sent', 'Bytes of MQTT sent', () => counters.bytesSent),
    ...(['received', 'sent'] as const).flatMap((way) => [
      metric(`messages/${way}`, `Messages ${way}`, () => countPackets(counters[way], PUBLISH)),
      ...[0, 1, 2].map((qos) =>
        metric(`messages/qos${qos}/${way}`, `Messages ${way} at QoS ${qos}`, () =>
          countPackets(counters[way], PUBLISH, qos),
        ),
      ),
      metric(`packets/${way}`, `Packets ${way}`, () => sum(counters[way])),
      ...['publish', ...acks].map((packet) => packets(packet, way, `packets/${packet}/${way}`)),
    ]),
    ...['connect', 'subscribe', 'unsubscribe', 'pingreq', 'disconnect'].map((packet) => packets(packet, 'received')),
    ...['connack', 'suback', 'unsuback', 'pingresp'].map((packet) => packets(packet, 'sent')),
    ...acks.map((packet) =>
      metric(
        `packets/${packet}/missed`,
        `${packet.toUpperCase()} packets for an unknown packet id`,
        () => counters.strayAcks[typeOf(packet)],
      ),
    ),
  ]
}

export function troubleFigures({ counters }: Broker): Figure[] {
  const { drops, endings } = counters
  return [
    metric('messages/dropped', 'Messages not delivered, for any reason', () => sum(Object.values(drops))),
    metric('messages/qos2/dropped', 'QoS 2 messages over limits.unreleased', () => endings['unreleased-limit']),
    metric('subscriptions/denied', 'Filters refused as invalid or not permitted', () => counters.subscriptionsDenied),
    metric('drops', 'Messages not delivered, by reason', () => drops, 'reason'),
    metric('endings', 'Connections ended or refused, by cause', () => endings, 'code'),
    metric('limits', 'Times that a limit refused something', () => limitCounts(counters), 'limit'),
  ]
}

function limitCounts({ drops, endings, subscriptionsOverLimit }: Counters): Record<string, number> {
  return {
    connections: endings['connection-limit'],
    logins: endings.busy,
    state: drops['state-full'] + endings['state-limit'],
    memory: drops['memory-full'] + endings['memory-limit'],
    'packet-size': endings['oversize-packet'],
    queue: drops['queue-full'] + drops['queue-length'],
    rate: drops['rate-limit'],
    retained: drops['retained-full'],
    storage: drops['store-full'] + drops['backlog-full'] + drops.overflow,
    subscriptions: subscriptionsOverLimit,
    unreleased: endings['unreleased-limit'],
  }
}

export function holdingFigures(broker: Broker, store: { fileBytes: number }): Figure[] {
  const { backlog, deadLetters, quota, retained } = broker
  return [
    stat('connections/count', 'Open connections, also those not logged in', () => broker.connections.size),
    stat('messages/held', 'Deliveries queued or kept for a resend', () => backlog.slots.count),
    stat('deadletters/count', 'Dead letters that are kept', () => deadLetters.count),
    metric('deadletters/added', 'Messages that became dead letters', () => deadLetters.kept),
    metric('deadletters/evicted', 'Dead letters that gave way for lack of room', () => quota.eviction.count),
    stat('retained/bytes', 'Bytes that count against limits.retained', () => retained.bytes),
    stat('storage/bytes', 'Bytes that count against storage.max', () => quota.storedBytes),
    stat('storage/limit/bytes', 'storage.max', () => broker.config.storage.max),
    stat('storage/file/bytes', "The size of the store's file", () => store.fileBytes),
    stat('storage/failing', '1 while the store cannot be written', () => Number(quota.storeFailure !== undefined)),
    stat('memory/queues/bytes', 'Bytes that wait in memory for clients', () => backlog.looseBytes),
    stat('memory/input/bytes', 'Bytes of unfinished packets from clients', () => broker.transit.inputBytes),
    stat('memory/used/bytes', 'Bytes that count against limits.memory', () => broker.transit.bytes),
    stat('memory/state/bytes', 'Bytes that count against limits.state', () => broker.memory.bytes),
    stat('memory/state/limit/bytes', 'limits.state', () => broker.memory.limit),
    stat('memory/limit/bytes', 'limits.memory', () => broker.config.limits.memory),
  ]
}
