import { publishHeader } from '../../mqtt/packet.js'
import { Topic } from '../../topics/topic.js'
import type { Link } from '../link.js'
import type { Load } from './load.js'
import { type Payloads, PROBE } from './payloads.js'
import type { Sequence } from './sequence.js'

/** Sends its share of the messages, never more than a window ahead of its slowest subscriber. */
export class Publisher {
  sent = 0
  /** Whether a `pump` is due, because its window may have moved. */
  moved = false
  readonly readers: Sequence[] = []
  /** As they are when they arrive. */
  readonly arrivingTopics: Topic[]
  private readonly topics: Topic[]
  private readonly header: number
  /** A ring, by sequence number. */
  private readonly sentAt: Float64Array

  constructor(
    readonly link: Link,
    readonly index: number,
    readonly count: number,
    private readonly load: Load,
    private readonly payloads: Payloads,
  ) {
    const under = (prefix: string): Topic[] =>
      Array.from({ length: Math.min(load.topics, count) }, (_, topic) => Topic.of(`${prefix}/${index}/${topic}`))
    this.topics = under(load.prefix)
    this.arrivingTopics = load.subPrefix === load.prefix ? this.topics : under(load.subPrefix)
    this.header = publishHeader(load.qos, false)
    this.sentAt = new Float64Array(load.window)
  }

  timeOf(sequence: number): number {
    return this.sentAt[sequence % this.sentAt.length]
  }

  probe(): void {
    if (this.link.unacknowledged === 0) this.send(PROBE, this.topics[0])
  }

  pump(): void {
    const { link, load, topics, sentAt } = this
    let arrived = this.sent
    for (const { next } of this.readers) if (next < arrived) arrived = next
    const last = Math.min(this.count, arrived + load.window, load.qos === 0 ? this.count : this.sent + link.room)
    // While some are still on their way, it waits for room for a whole batch.
    const least = arrived === this.sent ? 1 : Math.min(load.batch, this.count - this.sent)
    while (last - this.sent >= Math.max(least, 1) && !link.stream.writableNeedDrain) {
      const now = performance.now()
      for (const end = Math.min(last, this.sent + load.batch); this.sent < end; this.sent++) {
        sentAt[this.sent % sentAt.length] = now
        this.send(this.sent, topics[this.sent % topics.length])
      }
      link.output.flush()
    }
  }

  private send(sequence: number, topic: Topic): void {
    const { link, index, payloads } = this
    link.publish(topic, this.header, payloads.of(index, sequence))
    const at = link.output.reserve(0) - payloads.size
    link.output.bytes.writeInt32LE(index, at)
    link.output.bytes.writeInt32LE(sequence, at + 4)
  }
}
