import type { Broker } from '../../broker/index.js'
import { type Counters, countPackets } from '../../broker/model/counters.js'
import { DROPS, type DropReason } from '../../broker/model/drops.js'
import { PACKET_NAMES, PUBLISH } from '../../mqtt/packet.js'

/** One entry of the table that `$SYS`, `hubctl metrics`, status logging and Prometheus all read. */
export interface MetricDefinition {
  /** Its topic under `stats/` or `metrics/`. */
  name: string
  /** A stat is a gauge; a metric is a counter since the broker started. */
  section: 'stats' | 'metrics'
  help: string
  /**
   * The label name, if the value is a set of labelled values. Their keys come from a fixed set, never from a client.
   */
  label?: string
  read(): number | Record<string, number>
}

export type MetricValues = Record<MetricDefinition['section'], Record<string, number>>

type MetricFactory = (name: string, help: string, read: MetricDefinition['read'], label?: string) => MetricDefinition
export const stat: MetricFactory = (name, help, read, label) => ({ name, section: 'stats', help, read, label })
export const metric: MetricFactory = (name, help, read, label) => ({ name, section: 'metrics', help, read, label })

const sum = (values: Iterable<number>): number => [...values].reduce((total, value) => total + value, 0)
const typeOf = (packet: string): number => PACKET_NAMES.indexOf(packet.toUpperCase())

/** Labelled values are named `name/key`. */
export function readMetrics(definitions: MetricDefinition[]): MetricValues {
  const readings: MetricValues = { stats: {}, metrics: {} }
  for (const { name, section, read } of definitions) {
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

/** The gauges whose peaks are tracked. */
export class PeakGauges {
  private readonly gauges: { name: string; what: string; read: () => number; peak: number }[]

  constructor({ sessions, subscriptions, retained }: Broker) {
    const gauge = (name: string, what: string, read: () => number) => ({ name, what, read, peak: 0 })
    this.gauges = [
      gauge('clients', 'Connected clients', () => sessions.online),
      gauge('sessions', 'Sessions, online and offline', () => sessions.size),
      gauge('subscriptions', 'Subscriptions', () => subscriptions.count),
      gauge('subscribers', 'Pairs of a filter and a subscriber', () => subscriptions.count),
      gauge('topics', 'Distinct filters of subscriptions and routes', () => subscriptions.trie.size),
      gauge('routes', 'Entries of the routing table, one a filter', () => subscriptions.trie.size),
      gauge('retained', 'Retained messages', () => retained.count),
    ]
  }

  readonly notePeaks = (): void => {
    for (const gauge of this.gauges) gauge.peak = Math.max(gauge.peak, gauge.read())
  }

  definitions(): MetricDefinition[] {
    return this.gauges.flatMap((gauge) => [
      stat(`${gauge.name}/count`, gauge.what, gauge.read),
      stat(`${gauge.name}/max`, `${gauge.what}: the peak since the start`, () => Math.max(gauge.peak, gauge.read())),
    ])
  }
}

export function trafficMetrics({ counters }: Broker): MetricDefinition[] {
  const packets = (packet: string, direction: 'received' | 'sent', name = `packets/${packet}`): MetricDefinition =>
    metric(name, `${packet.toUpperCase()} packets ${direction}`, () =>
      countPackets(counters[direction], typeOf(packet)),
    )
  const acks = ['puback', 'pubrec', 'pubrel', 'pubcomp']
  return [
    metric('bytes/received', 'Bytes of MQTT received', () => counters.bytesReceived),
    metric('bytes/sent', 'Bytes of MQTT sent', () => counters.bytesSent),
    ...(['received', 'sent'] as const).flatMap((direction) => [
      metric(`messages/${direction}`, `Messages ${direction}`, () => countPackets(counters[direction], PUBLISH)),
      ...[0, 1, 2].map((qos) =>
        metric(`messages/qos${qos}/${direction}`, `Messages ${direction} at QoS ${qos}`, () =>
          countPackets(counters[direction], PUBLISH, qos),
        ),
      ),
      metric(`packets/${direction}`, `Packets ${direction}`, () => sum(counters[direction])),
      ...['publish', ...acks].map((packet) => packets(packet, direction, `packets/${packet}/${direction}`)),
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

export function failureMetrics({ counters }: Broker): MetricDefinition[] {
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
    queue: drops['queue-full'] + drops['queue-length'] + drops['queue-max'],
    rate: drops['rate-limit'],
    retained: drops['retained-full'],
    storage: drops['store-full'] + drops['backlog-full'] + drops.overflow,
    subscriptions: subscriptionsOverLimit,
    unreleased: endings['unreleased-limit'],
  }
}

export function resourceMetrics(broker: Broker, store: { fileBytes: number }): MetricDefinition[] {
  const { backlog, deadLetters, quota, retained } = broker
  return [
    stat('connections/count', 'Open connections, also those not logged in', () => broker.connections.size),
    stat('messages/held', 'Deliveries queued or kept for a resend', () => backlog.slots.count),
    stat('deadletters/count', 'Dead letters that are kept', () => deadLetters.count),
    metric('deadletters/added', 'Messages that became dead letters', () => deadLetters.kept),
    metric('deadletters/evicted', 'Dead letters that were evicted for lack of room', () => quota.eviction.count),
    stat('retained/bytes', 'Bytes that count against limits.retained', () => retained.bytes),
    stat('storage/bytes', 'Bytes that count against storage.max', () => quota.storedBytes),
    stat('storage/limit/bytes', 'storage.max', () => broker.config.storage.max),
    stat('storage/file/bytes', "The size of the store's file", () => store.fileBytes),
    stat('storage/failing', '1 while the store cannot be written', () => Number(quota.storeFailure !== undefined)),
    stat('memory/queues/bytes', 'Bytes that wait in memory for clients', () => backlog.memoryBytes),
    stat('memory/input/bytes', 'Bytes of unfinished packets from clients', () => broker.transit.inputBytes),
    stat('memory/used/bytes', 'Bytes that count against limits.memory', () => broker.transit.bytes),
    stat('memory/state/bytes', 'Bytes that count against limits.state', () => broker.memory.bytes),
    stat('memory/state/limit/bytes', 'limits.state', () => broker.memory.limit),
    stat('memory/limit/bytes', 'limits.memory', () => broker.config.limits.memory),
  ]
}
