import type { Message } from '../../broker/model/message.js'
import { Subscriber } from '../../client/subscriber.js'
import type { Target } from '../../client/target.js'
import type { Alarm } from '../../observe/monitoring/alarms.js'
import { Observer } from '../../observe/observer/observer.js'
import type { BlindSpot } from '../../observe/source/event-source.js'
import { describeContent } from '../../observe/trace/content.js'
import type { Facts, MessageLine, Stamp } from '../../observe/trace/lines.js'
import type { TraceSelector } from '../../observe/trace/selector.js'
import type { TraceWriter } from '../../observe/trace/writer.js'
import { isoTime, withPort } from '../../text/phrases.js'
import { covers, overlaps } from '../../topics/filter.js'
import { type Observed, observedLive } from './observed.js'

const BLIND_SPOTS: BlindSpot[] = ['senders', 'recipients', 'clients', 'permits', 'queues']
/** A broker sends its retained messages in one run. A pause this long ends it. */
const REPLAY_PAUSE_MS = 1000
const SPARKPLUG_DATA = /^(spBv1\.0\/[^/]+)\/[ND](?:DATA|CMD|DEATH)\/([^/#]+)?/

/** A broker may send one copy for each matching filter, so filters that others cover are left out. */
export function subscriptionsFor(wanted: string[]): string[] {
  const filters = [...new Set(wanted.length === 0 ? ['#'] : wanted)]
  for (const filter of [...filters]) {
    // Sparkplug data cannot be read without its births.
    const [, group, node = '+'] = SPARKPLUG_DATA.exec(filter) ?? []
    for (const birth of group === undefined ? [] : [`${group}/NBIRTH/${node}`, `${group}/DBIRTH/${node}/+`])
      if (!filters.some((other) => overlaps(other, birth))) filters.push(birth)
  }
  const isCovered = (filter: string, index: number): boolean =>
    filters.some((other, at) => covers(other, filter) && (at < index || !covers(filter, other)))
  return filters.filter((filter, index) => !isCovered(filter, index))
}

/** Makes events out of what a subscriber is sent by any broker. It leaves no session there. */
export class SubscriberSource extends Observer {
  /** Resolves after `stop`, and rejects if the broker ends the subscription for good. */
  readonly ended: Promise<void>
  readonly subscribed: Promise<void>
  private readonly subscriber: Subscriber
  /** What came before the command asked for anything, such as the retained messages. */
  private early: (Facts & Stamp)[] | undefined = []
  private outage: { since: number; reportedUntil: number; why: string } | undefined
  /** While the retained messages come: their topics, and when the last came. */
  private replay: { topics: Set<string>; lastAt: number } | undefined = newReplay()
  private count = 0

  constructor(
    private readonly target: Target,
    filters: string[],
    /** Told when the connection breaks. */
    onLost: (error: Error) => void,
  ) {
    const name = withPort(target.host, target.port)
    const narrowed = filters.length > 0 && !filters.includes('#')
    super({
      kind: 'subscriber',
      name,
      of: target.shown,
      blindSpots: narrowed ? [...BLIND_SPOTS, 'untraced'] : BLIND_SPOTS,
    })
    let onSubscribed: () => void
    const subscribed = new Promise<void>((resolve) => {
      onSubscribed = resolve
    })
    const options = { filters: subscriptionsFor(filters), qos: 2, retainAsPublished: true, reconnect: true } as const
    this.subscriber = new Subscriber(target, options, {
      message: (message) => this.add(this.describe(message)),
      subscribed: () => {
        this.reportGap()
        this.outage = undefined
        if (this.replay) this.replay.lastAt = performance.now()
        onSubscribed()
      },
      lost: (error) => {
        this.outage = { since: Date.now(), reportedUntil: Date.now(), why: error.message }
        this.replay = newReplay()
        onLost(error)
      },
    })
    this.ended = this.subscriber.run()
    this.subscribed = Promise.race([subscribed, this.ended])
  }

  get observed(): Observed {
    return { ...observedLive(this), alarms: () => this.alarms(), check: () => this.reportGap() }
  }

  override live(selector: TraceSelector, writer: TraceWriter): () => void {
    const stop = super.live(selector, writer)
    this.release()
    return stop
  }

  /** For a reader that does not begin with a trace. */
  release(): void {
    const { early = [] } = this
    this.early = undefined
    for (const line of early) this.take(line)
  }

  stop(): void {
    this.subscriber.stop()
  }

  private add(line: Facts & Stamp): void {
    if (this.early === undefined) return this.take(line)
    this.early.push(line)
  }

  private describe(message: Message): MessageLine {
    const { name: node } = this.info
    const { qos, retain } = message
    const topic = message.topic.toString()
    // Its first message may come in the same read as the SUBACK.
    this.reportGap()
    this.outage = undefined
    const line: MessageLine = {
      type: 'message',
      id: `${node}:${++this.count}`,
      topic,
      qos,
      retain,
      outcome: 'routed',
      deliveries: [],
      from: { kind: 'unknown' },
      ...describeContent(message),
      time: isoTime(Date.now()),
      node,
    }
    if (retain && this.isReplay(topic)) line.replayed = true
    return line
  }

  /** Before 5.0 only a replay has the retain flag. With 5.0 the flag is asked for on all, to see what is retained. */
  private isReplay(topic: string): boolean {
    if (this.target.version < 5) return true
    if (this.replay && performance.now() - this.replay.lastAt > REPLAY_PAUSE_MS) this.replay = undefined
    if (this.replay === undefined || this.replay.topics.has(topic)) return false
    this.replay.topics.add(topic)
    this.replay.lastAt = performance.now()
    return true
  }

  private reportGap(): void {
    const { outage } = this
    if (outage === undefined) return
    const [time, until] = [outage.reportedUntil, Date.now()].map(isoTime)
    outage.reportedUntil = Date.now()
    this.add({ type: 'gap', reason: 'disconnected', time, until, node: this.info.name })
  }

  private alarms(): Alarm[] {
    if (this.outage === undefined) return []
    const { since, why } = this.outage
    const summary = `${why}. Reconnecting; what is shown is from before.`
    return [{ id: 'disconnected', severity: 'critical', title: 'not connected', summary, since: isoTime(since) }]
  }
}

const newReplay = (): { topics: Set<string>; lastAt: number } => ({
  topics: new Set(),
  lastAt: Number.POSITIVE_INFINITY,
})
