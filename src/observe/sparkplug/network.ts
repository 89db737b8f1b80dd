import type { Sender } from '../../payload/sparkplug/births.js'
import { type Metric, membersOf, metricOf } from '../../payload/sparkplug/model.js'
import { nodeName, type SparkplugTopic } from '../../payload/sparkplug/topic.js'
import type { Value } from '../../payload/value.js'
import type { TraceLine } from '../trace/lines.js'
import type { SparkplugEvent } from './events.js'

const MAX_ENDPOINTS = 50_000
const MAX_METRICS = 500_000

export interface MetricState extends Metric {
  name: string
  /** When its value was last sent. */
  at: number
}

/** Why an endpoint's metrics are stale: its own death, its node's rebirth, or the end of its node's connection. */
export type StaleCause = 'death' | 'rebirth' | 'disconnect'

/** An edge node, or one of its devices. */
export interface Endpoint {
  topic: SparkplugTopic
  /** Missing if only its data or death was seen. */
  birth?: { at: number; from?: Sender; bdSeq?: Value; decoded: boolean }
  stale?: { at: number; cause: StaleCause }
  /** For a node, its devices' messages count too. */
  lastAt: number
  /** By name. A template's members are named `template.member`. */
  metrics: Map<string, MetricState>
  devices: Map<string, Endpoint>
}

/** Whether both are known to be one connection. An address includes the port. */
export const isSameConnection = (one?: Sender, other?: Sender): boolean =>
  one?.address !== undefined && one.address === other?.address && one.clientId === other.clientId

/** The nodes, devices and metrics that a Sparkplug host would know from these events. */
export class SparkplugNetwork {
  /** By `nodeName`. */
  readonly nodes = new Map<string, Endpoint>()
  /** Set once something was left out for lack of room. */
  full = false
  private endpoints = 0
  private metrics = 0
  /** The nodes that each client has given birth to. */
  private readonly byClient = new Map<string | undefined, Set<Endpoint>>()

  constructor(private readonly keepsMetrics = true) {}

  find(topic: SparkplugTopic): Endpoint | undefined {
    const node = this.nodes.get(nodeName(topic))
    return topic.device === undefined ? node : node?.devices.get(topic.device)
  }

  /** A client with several nodes is a bridge or gateway, and its connection is not theirs. */
  relaysOthers({ kind, clientId, will }: Sender): boolean {
    return kind !== 'client' || (this.byClient.get(clientId)?.size ?? 0) > 1 || will?.topic.startsWith('$SYS/') === true
  }

  take(event: SparkplugEvent | TraceLine): void {
    if (event.type === 'sparkplug-event') this.apply(event)
    else if (event.type === 'disconnected')
      for (const node of this.byClient.get(event.clientId) ?? [])
        if (isSameConnection(node.birth?.from, event)) markStale(node, Date.parse(event.time), 'disconnect')
  }

  private apply({ topic, at, payload, from }: SparkplugEvent): void {
    const endpoint = topic.kind === 'CMD' ? undefined : this.ensure(topic, at)
    if (endpoint === undefined) return
    const bdSeq = topic.kind === 'DATA' ? undefined : payload && metricOf(payload, 'bdSeq')
    for (const each of [endpoint, this.nodes.get(nodeName(topic)) ?? endpoint]) each.lastAt = at
    if (topic.kind === 'DEATH') {
      const { birth } = endpoint
      // The will of an earlier connection may come after the new birth. Its bdSeq tells them apart.
      const late = bdSeq !== undefined && birth?.bdSeq !== undefined && bdSeq !== birth.bdSeq
      if (!late || isSameConnection(birth?.from, from)) markStale(endpoint, at, 'death')
      return
    }
    if (topic.kind === 'BIRTH') {
      this.byClient.get(endpoint.birth?.from?.clientId)?.delete(endpoint)
      if (topic.device === undefined)
        this.byClient.set(from?.clientId, (this.byClient.get(from?.clientId) ?? new Set<Endpoint>()).add(endpoint))
      Object.assign(endpoint, { birth: { at, from, bdSeq, decoded: payload !== undefined }, stale: undefined })
      for (const device of endpoint.devices.values()) device.stale ??= { at, cause: 'rebirth' }
      this.metrics -= endpoint.metrics.size
      endpoint.metrics.clear()
    }
    if (this.keepsMetrics) this.update(endpoint, payload?.metrics ?? [], at, '')
  }

  private update(endpoint: Endpoint, metrics: Metric[], at: number, parent: string): void {
    for (const metric of metrics) {
      const name = `${parent}${metric.name ?? `alias ${metric.alias}`}`
      const members = membersOf(metric)
      const known = endpoint.metrics.get(name)
      if (members) this.update(endpoint, members, at, `${name}.`)
      else if (known === undefined && this.metrics >= MAX_METRICS) this.full = true
      else if (!metric.historical) {
        if (known === undefined) this.metrics++
        const properties = metric.properties ? { ...known?.properties, ...metric.properties } : known?.properties
        endpoint.metrics.set(name, { ...known, ...metric, name, properties, at })
      }
    }
  }

  private ensure(topic: SparkplugTopic, at: number): Endpoint | undefined {
    const known = this.find(topic)
    if (known) return known
    this.full ||= this.endpoints >= MAX_ENDPOINTS
    if (this.endpoints >= MAX_ENDPOINTS) return undefined
    this.endpoints++
    const endpoint: Endpoint = { topic, lastAt: at, metrics: new Map(), devices: new Map() }
    if (topic.device === undefined) this.nodes.set(nodeName(topic), endpoint)
    else this.ensure({ ...topic, device: undefined }, at)?.devices.set(topic.device, endpoint)
    return endpoint
  }
}

/** A death replaces a lesser cause, since a will follows its disconnect. */
function markStale(node: Endpoint, at: number, cause: StaleCause): void {
  for (const endpoint of [node, ...node.devices.values()])
    if (endpoint.stale === undefined || (cause === 'death' && endpoint.stale.cause !== 'death'))
      endpoint.stale = { at, cause }
}
