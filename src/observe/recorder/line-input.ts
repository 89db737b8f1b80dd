import { BoundedCache } from '../../pacing/bounded-cache.js'
import { Topic, topicFault } from '../../topics/topic.js'
import { hasProblem } from '../source/line-filter.js'
import { dropsOf } from '../source/line-source.js'
import {
  type DeliveryFacts,
  type Facts,
  gatherTree,
  type MessageLine,
  type PublisherView,
  type Stamp,
} from '../trace/lines.js'
import { Index, SHOWS_SENDER, Traffic } from './format/records.js'
import type { Recorder } from './recorder.js'
import type { FairShare, Share } from './write/fair-share.js'
import { RepeatedJson } from './write/repeated-json.js'
import { EXCLUDED, ORDINARY, PINNED } from './write/topic-rules.js'

const COMMON = ['type', 'time', 'node', 'id', 'topic', 'from']
const HOP = [...COMMON, 'parent', 'copies', 'deliveries', 'size', 'payload', 'preview', 'encoding']

const numberOf = (id: string): number => Number(id.slice(id.lastIndexOf(':') + 1))

/** Records trace lines, for a source that is no `Broker`. A message's id is the recorder's name, `:` and a whole number. */
export class LineInput {
  private readonly tree: MessageLine[] = []
  /** Deliveries name neither their recipient's user nor, mostly, their sender. A question may ask for both. */
  private readonly users = new BoundedCache<string, string | undefined>()
  /** As JSON, by the number of the message. */
  private readonly senders = new BoundedCache<number, string>()
  private readonly senderTexts = new WeakMap<PublisherView, string>()
  private readonly recipientTexts = new BoundedCache<string, string | undefined>()
  // Each leaves out the fields that are written by themselves.
  private readonly hops = new RepeatedJson(...HOP, 'properties')
  private readonly copies = new RepeatedJson(...HOP)
  private readonly fates = new RepeatedJson('clientId', 'bridge', 'filter')
  private readonly outcomes = new RepeatedJson(...COMMON, 'clientId', 'bridge', 'ms')
  private stamp = { time: '', wall: 0 }

  constructor(private readonly recorder: Recorder) {}

  record(line: Facts & Stamp): void {
    const { recorder } = this
    if (!recorder.on || line.type === 'packet') return
    if (line.time !== this.stamp.time) this.stamp = { time: line.time, wall: Date.parse(line.time) }
    const { wall } = this.stamp
    recorder.beginPeriod(wall)
    for (const { time, node, ...drops } of dropsOf(line)) {
      const hash = hashOf(drops.topic)
      if (!recorder.drops.repeat(drops.clientId ?? '', drops.code, hash, drops.count, wall))
        recorder.drops.add(drops, hash, wall)
    }
    if (line.type === 'connected') {
      this.users.set(line.clientId ?? '', line.username)
      this.recipientTexts.set(line.clientId ?? '', undefined)
    }
    if (line.type === 'message') {
      const tree = gatherTree(this.tree, line)
      if (tree !== undefined) this.recordTree(tree, wall)
    } else if (line.type === 'delivery' && line.id !== undefined && line.topic !== undefined) {
      this.recordDelivery(line, line.id, line.topic, wall)
    } else {
      const { time, node, ...facts } = line
      recorder.event(facts, wall)
    }
  }

  private recordTree(tree: MessageLine[], wall: number): void {
    const { recorder } = this
    const { encoder, messages, rules } = recorder
    const [{ id, topic, from, size, payload, preview, encoding, properties }] = tree
    const rule = Math.max(...tree.map((line) => this.ruleOf(line.topic)))
    if (rule >= EXCLUDED) return rules.shareOf(rule, tree.length === 1).miss(wall)
    const share = messages.shareOf(from.clientId ?? '', from)
    const before = this.admit(messages, share, rule, wall)
    if (before === undefined) return
    const bytes = Buffer.from(payload ?? preview ?? '', encoding)
    const kept = Math.min(recorder.keptOf(size, rule === PINNED), bytes.length)
    encoder.message(tree.some(hasProblem) ? Traffic.problem : Traffic.message, numberOf(id))
    encoder.traffic.number(encoder.text(Index.topic, topic))
    encoder.traffic.number(properties && kept >= 0 ? encoder.json({ properties }) : 0)
    encoder.content(bytes, 0, 0, size, kept)
    encoder.traffic.number(encoder.text(Index.json, this.senderText(from)))
    encoder.traffic.number(tree.length)
    for (const line of tree) this.writeHop(line, tree, kept >= 0)
    if (rule !== PINNED) messages.charge(share, encoder.size - before)
  }

  private writeHop(line: MessageLine, tree: MessageLine[], withContent: boolean): void {
    const { encoder } = this.recorder
    const { traffic } = encoder
    const { id, parent, topic, from, deliveries } = line
    if (line !== tree[0]) {
      traffic.number(tree.findIndex((other) => other.id === parent))
      traffic.number(numberOf(id) - numberOf(tree[0].id))
      traffic.number(encoder.text(Index.topic, topic))
    }
    const hops = withContent && line !== tree[0] ? this.copies : this.hops
    traffic.number(encoder.text(Index.json, hops.of(line)))
    traffic.number(deliveries.length)
    for (const delivery of deliveries) {
      const { clientId, bridge, filter } = delivery
      traffic.number(this.recipient(clientId, bridge))
      traffic.number(encoder.text(Index.filter, filter))
      traffic.number(encoder.text(Index.json, this.fates.of(delivery)))
    }
    this.senders.set(numberOf(id), this.senderText(from))
  }

  private recordDelivery(line: DeliveryFacts & Stamp, messageId: string, name: string, wall: number): void {
    const { encoder, laterDeliveries, rules } = this.recorder
    const { clientId, bridge, ms, from } = line
    const rule = this.ruleOf(name)
    if (rule >= EXCLUDED) return rules.laterShareOf(rule).miss(wall)
    const share = laterDeliveries.shareOf(clientId, { clientId })
    const before = this.admit(laterDeliveries, share, rule, wall)
    if (before === undefined) return
    const number = numberOf(messageId)
    encoder.later(number)
    const numbers = [
      encoder.text(Index.topic, name),
      encoder.text(Index.json, from ? this.senderText(from) : (this.senders.get(number) ?? '{}')),
      this.recipient(clientId, bridge),
      encoder.text(Index.json, this.outcomes.of(line)),
      from ? SHOWS_SENDER : 0,
      ms === undefined ? 0 : Math.max(0, Math.round(10 * ms)) + 1,
    ]
    for (const each of numbers) encoder.traffic.number(each)
    laterDeliveries.charge(share, encoder.size - before)
  }

  /** Gets ready for a record and returns the segment's size before it, or counts it as missing. */
  private admit(budget: FairShare, share: Share, rule: number, wall: number): number | undefined {
    const { recorder } = this
    if (!recorder.admits(budget, share, rule)) return void share.miss(wall)
    recorder.prepare(wall)
    recorder.encoder.setTime(wall, 0)
    return recorder.encoder.size
  }

  private recipient(clientId: string, bridge: string | undefined): number {
    let text = this.recipientTexts.get(clientId)
    if (text === undefined) {
      text = JSON.stringify({ clientId, bridge, username: this.users.get(clientId) })
      this.recipientTexts.set(clientId, text)
    }
    return this.recorder.encoder.text(Index.json, text)
  }

  private senderText(from: PublisherView): string {
    let text = this.senderTexts.get(from)
    if (text === undefined) {
      text = JSON.stringify(from)
      this.senderTexts.set(from, text)
    }
    return text
  }

  private ruleOf(topic: string): number {
    const { rules } = this.recorder
    return rules.any && topicFault(topic) === undefined ? rules.of(Topic.of(topic)) : ORDINARY
  }
}

const hashOf = (topic: string | undefined): number =>
  topic === undefined || topicFault(topic) !== undefined ? 0 : Topic.of(topic).hash
