import { createHash } from 'node:crypto'
import type { Broker, Connection, FilterSubscribers } from '../../broker/index.js'
import type { Ending } from '../../broker/model/endings.js'
import { Message } from '../../broker/model/message.js'
import { SYSTEM } from '../../broker/model/origin.js'
import { Reason, returnCodeOf } from '../../mqtt/reasons.js'
import { Cooldown } from '../../pacing/cooldown.js'
import { Topic } from '../../topics/topic.js'
import { version } from '../../version.js'
import type { LogLine } from '../log/log.js'
import { subscriberLists } from '../subscribers.js'
import type { Alarm } from './alarms.js'
import type { MetricValues } from './metrics.js'
import { MOSQUITTO_PREFIX, MosquittoSys } from './mosquitto-sys.js'

const ROOT = Topic.of('$SYS')
const DESCRIPTION = 'hubctl MQTT broker'
const MAX_LEVEL_LENGTH = 1024
const WARNING_EVERY_MS = 1000

/** Escapes a name as a single topic level. Different names give different levels. */
export function levelOf(name: string): string {
  if (name.length > MAX_LEVEL_LENGTH) return `%%${createHash('sha256').update(name).digest('hex')}`
  return name.replace(/[%+#/\p{Cc}\p{Noncharacter_Code_Point}]/gu, encodeURIComponent)
}

/** emqttd's format, including its uneven spacing after commas. */
export function uptimeText(ms: number): string {
  const seconds = Math.floor(ms / 1000)
  const [days, hours, minutes] = [86_400, 3600, 60].map((unit) => Math.floor(seconds / unit))
  const parts = [days && `${days} days,`, hours && `${hours % 24} hours, `, minutes && `${minutes % 60} minutes, `]
  return `${parts.filter(Boolean).join('')}${seconds % 60} seconds`
}

function localTime(): string {
  const now = new Date()
  return new Date(now.getTime() - 60_000 * now.getTimezoneOffset()).toISOString().slice(0, 19).replace('T', ' ')
}

const withTimestamp = (fields: object): string => JSON.stringify({ ...fields, ts: Math.floor(Date.now() / 1000) })

/** Publishes `$SYS/brokers/…`, and Mosquitto's `$SYS/broker/…`. The payload of a topic without subscribers is never built. */
export class SysTree {
  /** The running nodes. A cluster replaces this. */
  nodeNames = (): string[] => [this.broker.config.name]
  private readonly prefix: string
  private readonly warnings = new Cooldown(WARNING_EVERY_MS)
  private readonly mosquitto = new MosquittoSys()
  /** The last published list of nodes. */
  private brokers = ''
  private metricsAt = 0
  /** Set by a new subscription, so that it need not wait a whole interval. */
  private hasNewSubscriber = false
  private routingLogLine = false

  constructor(
    private readonly broker: Broker,
    private readonly read: () => MetricValues,
  ) {
    this.prefix = `$SYS/brokers/${levelOf(broker.config.name)}/`
  }

  /** Returns the functions that stop it. */
  start(): (() => void)[] {
    const { events } = this.broker
    this.publishIdentity()
    return [
      events.connected.on((connection) => this.clientEvent(connection, 'connected')),
      events.refused.on((connection, ending) => this.clientEvent(connection, 'refused', ending)),
      events.disconnected.on((connection, _session, ending) => this.clientEvent(connection, 'disconnected', ending)),
      events.subscribed.on(({ filter }) => {
        this.hasNewSubscriber ||= filter.startsWith('$SYS/')
      }),
    ]
  }

  tick(now: number, uptime: number, secondIsOver: boolean): void {
    const { interval } = this.broker.config.sys
    if (this.nodeNames().join(',') !== this.brokers) this.publishIdentity()
    if (interval === 0 || !this.hasSysSubscribers) return
    if (secondIsOver) {
      this.publish('uptime', () => uptimeText(uptime))
      this.publish('datetime', localTime)
    }
    if (now - this.metricsAt < (this.hasNewSubscriber ? Math.min(interval, 1000) : interval)) return
    this.metricsAt = now
    this.hasNewSubscriber = false
    this.publishIdentity()
    const readings = this.read()
    for (const [section, values] of Object.entries(readings)) {
      for (const [name, value] of Object.entries(values)) this.publish(`${section}/${name}`, () => String(value))
    }
    // These topics do not name their node, so in a cluster the nodes' figures would be mixed up.
    if (this.broker.config.cluster) return
    for (const [name, value] of Object.entries(this.mosquitto.topics(readings, uptime)))
      this.publish(name, () => String(value), MOSQUITTO_PREFIX)
  }

  /** Without a subscriber, these are only retained, not routed. */
  private publishIdentity(): void {
    const { turn } = this.broker
    this.brokers = this.nodeNames().join(',')
    const retained = {
      '$SYS/brokers': this.brokers,
      [`${this.prefix}version`]: version(),
      [`${this.prefix}sysdescr`]: DESCRIPTION,
    }
    for (const [topic, payload] of Object.entries(retained)) {
      const message = Message.of({ topic, payload, retain: true }, SYSTEM)
      if (this.wanted(topic)) this.route(message)
      else turn.later(() => this.broker.retained.setUnrouted(message))
    }
  }

  alarm({ id, severity, title, summary, clearedAt }: Alarm): void {
    if (clearedAt !== undefined) this.publish(`alarms/${levelOf(id)}/clear`, () => withTimestamp({ id }))
    else this.publish(`alarms/${levelOf(id)}/alert`, () => withTimestamp({ id, severity, title, summary }))
  }

  warn(kind: 'long_schedule' | 'long_gc' | 'large_heap', text: string): void {
    if (this.warnings.take(kind)) this.publish(`sysmon/${kind}`, () => text)
  }

  /** Lines logged while a log line is being routed, such as its own drop, are not published: that would loop. */
  logLine({ level, time, text }: LogLine): void {
    const topic = `${this.prefix}logs/${level === 'warn' ? 'warning' : level}`
    if (!this.broker.config.sys.logs || this.routingLogLine || !this.wanted(topic)) return
    this.route(Message.of({ topic, payload: `${time} ${text}` }, SYSTEM), true)
  }

  private get hasSysSubscribers(): boolean {
    return this.broker.subscriptions.trie.hasPrefix(ROOT)
  }

  private clientEvent(connection: Connection, event: 'connected' | 'refused' | 'disconnected', end?: Ending): void {
    const { clientId, session, writer } = connection
    if (!this.hasSysSubscribers || clientId === undefined) return
    const username = session?.identity.username ?? connection.username
    const attempt = event !== 'disconnected' && {
      ipaddress: connection.peer.address,
      clean_sess: connection.cleanStart,
      protocol: writer.version,
      connack: returnCodeOf(end ? (end.reason ?? Reason.unspecified) : Reason.success),
    }
    this.publish(`clients/${levelOf(clientId)}/${event}`, () =>
      withTimestamp({ clientid: clientId, username, ...attempt, reason: end?.code }),
    )
  }

  private publish(name: string, payload: () => string, prefix = this.prefix): void {
    const topic = prefix + name
    if (this.wanted(topic)) this.route(Message.of({ topic, payload: payload() }, SYSTEM))
  }

  /** Ignores offline sessions, which would only count these messages as drops. */
  private wanted(topic: string): boolean {
    const { subscriptions, config } = this.broker
    const listens = (subscribers: FilterSubscribers): boolean =>
      subscribers.routes !== undefined ||
      subscriberLists(subscribers).some((list) =>
        list.some(({ session }) => session.online || config.sessions.keepQos0),
      )
    return this.hasSysSubscribers && subscriptions.trie.matching(Topic.of(topic)).some(listens)
  }

  private route(message: Message, isLogLine = false): void {
    this.broker.turn.later(() => {
      this.routingLogLine = isLogLine
      this.broker.router.publish(message)
      this.routingLogLine = false
    })
  }
}
