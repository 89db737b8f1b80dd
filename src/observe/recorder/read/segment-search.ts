import { decodeProperties } from '../../../mqtt/message-properties.js'
import { isoTime } from '../../../text/phrases.js'
import type { Prefilter } from '../../payloads/prefilter.js'
import type { PastQuery } from '../../source/event-source.js'
import { describePayload, describeProperties } from '../../trace/content.js'
import {
  type ContentView,
  type DeliveryFacts,
  type DeliveryView,
  type Facts,
  type Gap,
  isProblem,
  type MessageFacts,
  type PublisherView,
  type Stamp,
} from '../../trace/lines.js'
import type { TraceSelector } from '../../trace/selector.js'
import { sizeOf } from '../../trace/writer.js'
import { ByteReader } from '../format/bytes.js'
import {
  AWAITS_ACK,
  Index,
  type Outcome,
  type Recipient,
  type RecordedEvent,
  type SegmentHead,
  SHOWS_SENDER,
  Traffic,
  type UnnamedDrop,
} from '../format/records.js'
import type { Followed, MessageRef } from './followed.js'
import { gapsOf } from './gaps.js'
import type { IndexedEvent, Segment } from './segment.js'
import { SegmentSelector } from './segment-selector.js'

/** Roughly. The broker passes a batch on within one turn, so it is small. */
const BATCH_BYTES = 96 * 1024

export type PastLine = Facts & Stamp

/** One question, across its segments. */
export interface Search {
  query: PastQuery
  selector: TraceSelector
  followed: Followed
  prefilter?: Prefilter
  /** How many more matches to leave out. Each counts down, so that a search can also just count. */
  skip: number
}

/** Turns one segment into the lines that a live `Trace` with the same options showed. A property test compares the two. */
export class SegmentSearch {
  /** The time that it has read up to. */
  wall = 0
  private readonly wanted: SegmentSelector
  private readonly gaps: Gap[]
  /** By topic. */
  private readonly prefiltered: boolean[]
  private reader = new ByteReader(Buffer.alloc(0))
  private lines: PastLine[] = []
  private bytes = 0
  private stamp = { wall: -1, time: '' }
  private tenths = 0
  private inRange = false
  private messageId = 0
  private laterId = 0
  private ackTag = 0
  /** Of the last whole message, which the rest of its batch repeats. */
  private sender = 0
  private treeAt = 0
  private problem = false
  private copyWanted = false
  private reachesClient = false

  constructor(
    private readonly segment: Segment,
    private readonly search: Search,
  ) {
    this.wanted = new SegmentSelector(segment, search.selector)
    this.prefiltered = new Array(segment.tags.length)
    this.gaps = gapsOf(segment, search.query).reverse()
  }

  *batches(): Generator<PastLine[]> {
    if (this.needsTraffic()) this.reader = new ByteReader(this.segment.traffic())
    const { reader } = this
    for (const event of [...this.segment.events, undefined]) {
      const end = Math.min(event?.offset ?? Number.POSITIVE_INFINITY, reader.bytes.length)
      while (reader.at < end) {
        this.readUntil(end)
        if (this.bytes >= BATCH_BYTES) yield this.take()
      }
      if (event !== undefined) this.readEvent(event)
      if (this.bytes >= BATCH_BYTES) yield this.take()
    }
    yield this.take().concat(this.gaps.reverse())
  }

  private needsTraffic(): boolean {
    const { query, followed } = this.search
    if (followed.awaitsAcks) return true
    return this.wanted.mayHaveClient(query) && (followed.queuedElsewhere || this.wanted.hasWantedTopic())
  }

  private take(): PastLine[] {
    const { lines } = this
    this.lines = []
    this.bytes = 0
    return lines
  }

  private readUntil(end: number): void {
    const { reader } = this
    while (reader.at < end && this.bytes < BATCH_BYTES) {
      const tag = reader.number()
      if (tag === Traffic.time) this.readTime()
      else if (tag <= Traffic.repeat) this.readMessage(tag)
      else if (tag === Traffic.arrival) this.readArrival()
      else if (tag === Traffic.later) this.readLater()
      else if (tag <= Traffic.rejected) this.readAck(tag === Traffic.rejected)
      else throw new RangeError('A record is of no known kind')
    }
  }

  private readTime(): void {
    const { since, until } = this.search.query
    this.wall += this.reader.signed()
    this.tenths += this.reader.signed()
    this.inRange = this.wall >= since && this.wall <= until
  }

  private readMessage(tag: number): void {
    const { reader, wanted } = this
    this.messageId += reader.signed()
    const topic = reader.number()
    const publishing = reader.number()
    const contentAt = reader.at
    reader.number()
    const kept = reader.number() - 1
    if (kept >= 0) reader.skip(reader.number() + kept)
    if (tag !== Traffic.repeat) this.scanTree(tag === Traffic.problem)
    if (!this.inRange || (this.search.selector.problems && !this.problem)) return
    if (!wanted.wantsTopic(topic) && !this.copyWanted && !this.wantsPublishedTopic(publishing)) return
    if ((!this.reachesClient && !wanted.wantsClient(this.sender)) || this.skips()) return
    const end = reader.at
    reader.at = contentAt
    const content = this.readContent()
    reader.at = this.treeAt
    if (this.mayMatch(topic, publishing, content)) this.showTree(topic, publishing, content)
    reader.at = end
  }

  /** Passes over a tree, and notes what in it the question asks for. */
  private scanTree(problem: boolean): void {
    const { reader } = this
    this.problem = problem
    this.sender = reader.number()
    this.treeAt = reader.at
    this.copyWanted = this.reachesClient = false
    for (let index = 0, hops = reader.number(); index < hops; index++) {
      if (index > 0) {
        reader.number()
        const made = reader.number() !== 0
        if (this.wanted.wantsTopic(reader.number()) && made) this.copyWanted = true
      }
      reader.number()
      if (this.scanDeliveries()) this.reachesClient = true
    }
  }

  /** Returns whether any is for a wanted client. */
  private scanDeliveries(): boolean {
    const { reader, wanted } = this
    let found = false
    for (let left = reader.number(); left > 0; left--) {
      if (wanted.wantsClient(reader.number())) found = true
      reader.number()
      reader.number()
    }
    return found
  }

  private wantsPublishedTopic(publishing: number): boolean {
    const topic = publishing === 0 ? undefined : this.segment.json<MessageFacts>(publishing).publishedTopic
    return topic !== undefined && this.search.selector.overlapsFilters(topic)
  }

  private mayMatch(topic: number, publishing: number, content: ContentView): boolean {
    const { prefilter } = this.search
    // Properties that came as part of a line are in `publishing`.
    if (prefilter === undefined || (publishing !== 0 && this.segment.json<ContentView>(publishing).properties))
      return true
    this.prefiltered[topic] ??= prefilter.judges(this.segment.text(topic))
    return !this.prefiltered[topic] || prefilter.passes(content)
  }

  private readContent(): ContentView {
    const { reader } = this
    const { bytes } = reader
    const size = reader.number()
    const kept = reader.number() - 1
    if (kept < 0) return { size }
    const start = reader.skip(reader.number())
    const content = this.readPayload(kept, size)
    if (start < reader.at) content.properties = describeProperties(decodeProperties(bytes, start, reader.at))
    return content
  }

  private readPayload(kept: number, size: number): ContentView {
    const { bytes, at } = this.reader
    // Most payloads are text, and checking the result is faster than checking the bytes first.
    const payload = kept === size ? bytes.toString('utf8', at, at + size) : undefined
    return payload?.includes('\ufffd') === false
      ? { size, payload }
      : describePayload(bytes.subarray(at, at + kept), size)
  }

  private showTree(firstTopic: number, publishing: number, content: ContentView): void {
    const { reader, segment, messageId } = this
    const from = segment.json<PublisherView>(this.sender)
    const whole = this.wanted.wantsClient(this.sender)
    const tree: MessageFacts[] = []
    for (let index = 0, hops = reader.number(); index < hops; index++) {
      const parent = index === 0 ? undefined : tree[reader.number()].id
      const step = index === 0 ? 0 : reader.number()
      const topic = index === 0 ? firstTopic : reader.number()
      const id = `${segment.node}:${messageId + step}${index > 0 && step === 0 ? `.${index}` : ''}`
      const line = { type: 'message', id, topic: segment.text(topic) } as MessageFacts
      Object.assign(line, segment.json(reader.number()))
      this.readDeliveries(line, messageId + step, topic, whole)
      line.from = index === 0 ? from : { ...from, kind: 'route' }
      Object.assign(line, content)
      if (index > 0) line.parent = parent
      else if (hops > 1) line.copies = hops - 1
      if (index === 0 && publishing !== 0) Object.assign(line, segment.json(publishing))
      tree.push(line)
    }
    for (const line of tree) this.show(line)
  }

  /** Unless `whole` is set, deliveries to other clients than the wanted one are only counted. */
  private readDeliveries(
    into: MessageRef & Pick<MessageFacts, 'deliveries' | 'otherDeliveries'>,
    messageId: number,
    topic: number,
    whole: boolean,
  ): void {
    const { reader, segment, wanted } = this
    const { followed, selector } = this.search
    into.deliveries = []
    for (let left = reader.number(); left > 0; left--) {
      const recipient = reader.number()
      const filter = reader.number()
      const fate = segment.json<DeliveryView>(reader.number())
      if (!selector.problems && fate.outcome === 'queued') this.follow(messageId, into.id, topic)
      if (!whole && !wanted.wantsClient(recipient)) {
        into.otherDeliveries = (into.otherDeliveries ?? 0) + 1
        continue
      }
      const { clientId, bridge } = segment.json<Recipient>(recipient)
      const delivery = Object.assign({ clientId, filter: segment.text(filter) }, fate)
      if (bridge !== undefined) delivery.bridge = bridge
      into.deliveries.push(delivery)
      // A source that keeps no monotonic time records acknowledgements as later deliveries.
      const awaitsAck = fate.outcome === 'sent' && fate.qos !== 0 && fate.node === undefined && this.tenths !== 0
      if (awaitsAck && !selector.problems) followed.awaitAck(clientId, messageId, into, this.tenths)
    }
  }

  private follow(messageId: number, id: string, topic: number): void {
    const { followed } = this.search
    followed.queued.set(messageId, id)
    if (!this.wanted.wantsTopic(topic)) followed.queuedElsewhere = true
  }

  /** The publisher's node has the tree. This node reports its deliveries under the same id. */
  private readArrival(): void {
    const { reader, segment, wanted } = this
    this.messageId += reader.signed()
    const [topic, sender, routes, via] = [reader.number(), reader.number(), reader.number(), reader.number()]
    const idThere = this.messageId + reader.signed()
    const deliveriesAt = reader.at
    const reachesClient = this.scanDeliveries()
    if (!this.inRange || !(wanted.wantsTopic(topic) || (routes !== 0 && wanted.mayFeed(routes)))) return
    if (!reachesClient && !wanted.wantsClient(sender)) return
    reader.at = deliveriesAt
    const ref = { id: `${segment.json<SegmentHead>(via).node}:${idThere}`, topic: segment.text(topic) }
    const arrival = { ...ref, deliveries: [] as DeliveryView[] }
    this.readDeliveries(arrival, this.messageId, topic, wanted.wantsClient(sender))
    for (const { filter, qos, ...view } of arrival.deliveries) {
      const facts: DeliveryFacts = { type: 'delivery', ...ref, ...view, from: segment.json(sender) }
      if ((!this.search.selector.problems || isProblem(facts)) && !this.skips()) this.show(facts)
    }
  }

  private readLater(): void {
    const { reader, segment, wanted } = this
    const { followed, selector } = this.search
    this.laterId += reader.signed()
    const [topic, sender, recipient] = [reader.number(), reader.number(), reader.number()]
    const [outcome, flags, tenths] = [reader.number(), reader.number(), reader.number()]
    if (!this.inRange || (!wanted.wantsClient(recipient) && !wanted.wantsClient(sender))) return
    const shownAs = followed.queued.get(this.laterId)
    if (shownAs === undefined && !wanted.wantsTopic(topic)) return
    const { clientId, bridge } = segment.json<Recipient>(recipient)
    const ref = { id: shownAs ?? `${segment.node}:${this.laterId}`, topic: segment.text(topic) }
    const facts: DeliveryFacts = { type: 'delivery', ...ref, clientId, bridge, ...segment.json<Outcome>(outcome) }
    if ((selector.problems && !isProblem(facts)) || this.skips()) return
    if (tenths > 0) facts.ms = (tenths - 1) / 10
    if (flags & SHOWS_SENDER) facts.from = segment.json(sender)
    if (flags & AWAITS_ACK) followed.awaitAck(clientId, this.laterId, ref, this.tenths)
    this.show(facts)
  }

  private readAck(rejected: boolean): void {
    const { followed } = this.search
    this.ackTag += this.reader.signed()
    const recipient = this.reader.number()
    if (!followed.awaitsAcks) return
    const { clientId, bridge } = this.segment.json<Recipient>(recipient)
    const sent = followed.takeAck(clientId, this.ackTag)
    if (sent === undefined || !this.inRange) return
    const { id, topic, tenths } = sent
    if (rejected) followed.rejected = { id, topic }
    else
      this.show({
        type: 'delivery',
        id,
        topic,
        clientId,
        bridge,
        outcome: 'acknowledged',
        ms: (this.tenths - tenths) / 10,
      })
  }

  private readEvent(event: IndexedEvent): void {
    const { query, selector, followed } = this.search
    const { tag, wall } = event
    if (tag === Index.gap || tag === Index.drops || wall < query.since || wall > query.until) return
    const facts = this.segment.factsOf<Exclude<RecordedEvent, { type: 'drops' }>>(event)
    if (facts.type === 'disconnected' || facts.type === 'broker-started') followed.disconnected(facts.clientId)
    const shown = facts.type === 'delivery' ? this.selectDrop(facts) : selector.wants(facts, facts) && facts
    if (shown && !this.skips()) this.show(shown, wall)
  }

  private selectDrop({ session, ...facts }: UnnamedDrop): DeliveryFacts | false {
    const { selector, followed } = this.search
    const { rejected } = followed
    followed.rejected = undefined
    if (rejected) return { ...facts, ...rejected }
    return selector.mayConcern(session) && (!selector.problems || isProblem(facts)) && facts
  }

  private skips(): boolean {
    return this.search.skip-- > 0
  }

  private show(facts: Facts, wall = this.wall): void {
    const { gaps, lines } = this
    if (wall !== this.stamp.wall) this.stamp = { wall, time: isoTime(wall) }
    const { time } = this.stamp
    while (gaps.length > 0 && gaps[gaps.length - 1].time < time) lines.push(gaps.pop() as Gap)
    const line = facts as PastLine
    line.time = time
    line.node = this.segment.node
    line.past = true
    lines.push(line)
    this.bytes += sizeOf(line)
  }
}
