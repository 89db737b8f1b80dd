import type { QoS } from '../../mqtt/packet.js'
import type { TopicState } from '../doctor/present.js'
import type { ContentView, MessageFacts, PublisherView } from '../trace/lines.js'
import { Rate } from './rate.js'

const MAX_TOPICS = 100_000
const MAX_NAME_BYTES = 16 * 1024 * 1024
/** Once the kept payloads take this much, only the start of further ones is kept. */
const MAX_PAYLOAD_BYTES = 32 * 1024 * 1024
/** A multiple of 4, so that base64 stays valid. */
const PREVIEW_LENGTH = 256

export interface LastMessage {
  at: number
  from: PublisherView
  qos: QoS
  content: ContentView
}

export type PublishedMessage = Pick<MessageFacts, 'topic' | 'from' | 'qos' | 'retain' | 'outcome'> & ContentView

export class ObservedTopic implements TopicState {
  readonly messages = new Rate()
  unmatched = 0
  retained: LastMessage | undefined

  constructor(
    readonly name: string,
    public last: LastMessage,
  ) {}

  get count(): number {
    return this.messages.total
  }

  get lastAt(): number {
    return this.last.at
  }

  get origin(): PublisherView {
    return this.last.from
  }
}

/** Each topic's count, rate, last message and retained message. When it is full, the topic seen first goes. */
export class ObservedTopics {
  readonly byName = new Map<string, ObservedTopic>()
  retainedCount = 0
  private payloadBytes = 0
  private nameBytes = 0
  /** One iterator for all evictions: a new one would have to skip every deleted entry again. */
  private readonly oldest = this.byName.values()

  take(message: PublishedMessage, at: number, count = 1): ObservedTopic {
    const last = { at, from: message.from, qos: message.qos, content: this.contentOf(message) }
    const topic = this.byName.get(message.topic) ?? this.add(message.topic, last)
    this.account(topic, -1)
    topic.last = last
    if (message.retain) topic.retained = message.size === 0 ? undefined : last
    this.account(topic, 1)
    topic.messages.add(at, count)
    if (message.outcome === 'no-subscribers') topic.unmatched += count
    return topic
  }

  private add(name: string, last: LastMessage): ObservedTopic {
    this.nameBytes += name.length
    while (this.byName.size >= MAX_TOPICS || (this.nameBytes > MAX_NAME_BYTES && this.byName.size > 0)) {
      const evicted = this.oldest.next().value as ObservedTopic
      this.account(evicted, -1)
      this.byName.delete(evicted.name)
      this.nameBytes -= evicted.name.length
    }
    const topic = new ObservedTopic(name, last)
    this.byName.set(name, topic)
    this.account(topic, 1)
    return topic
  }

  private account({ last, retained }: ObservedTopic, sign: 1 | -1): void {
    const other = retained === last ? undefined : retained
    this.payloadBytes += sign * (lengthOf(last.content) + (other ? lengthOf(other.content) : 0))
    if (retained) this.retainedCount += sign
  }

  private contentOf({ size, payload, preview, encoding, properties }: ContentView): ContentView {
    const content = { size, payload, preview, encoding, properties }
    const length = lengthOf(content)
    if (length <= PREVIEW_LENGTH || this.payloadBytes + length <= MAX_PAYLOAD_BYTES) return content
    // Cloned, because a slice of a string keeps the whole string in memory.
    return { size, preview: structuredClone((payload ?? preview)?.slice(0, PREVIEW_LENGTH)), encoding }
  }
}

const lengthOf = ({ payload, preview }: ContentView): number => (payload ?? preview ?? '').length
