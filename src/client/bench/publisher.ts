import { publishHeader } from '../../mqtt/packet.js'
import { Topic } from '../../topics/topic.js'
import type { MqttClient } from '../mqtt-client.js'
import type { Load } from './load.js'
import { type Payloads, PROBE } from './payloads.js'
import type { Sequence } from './sequence.js'

/** Sends its share of the messages, never more than a window ahead of its slowest subscriber. */
export class BenchPublisher {
  sent = 0
  /** Whether `sendMore` is scheduled, because the window may have moved. */
  moved = false
  readonly readers: Sequence[] = []
  /** The topics as the subscribers see them. */
  readonly arrivingTopics: Topic[]
  private readonly topics: Topic[]
  private readonly header: number
  /** A ring buffer, indexed by sequence number. */
  private readonly sentAt: Float64Array

  constructor(
    readonly client: MqttClient,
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
    if (this.client.unacknowledged === 0) this.send(PROBE, this.topics[0])
  }

  sendMore(): void {
    const { client, load, topics, sentAt } = this
    let arrived = this.sent
    for (const { next } of this.readers) if (next < arrived) arrived = next
    const last = Math.min(this.count, arrived + load.window, load.qos === 0 ? this.count : this.sent + client.room)
    // While messages are in flight, wait until there is room for a whole batch.
    const least = arrived === this.sent ? 1 : Math.min(load.batch, this.count - this.sent)
    while (last - this.sent >= Math.max(least, 1) && !client.stream.writableNeedDrain) {
      const now = performance.now()
      for (const end = Math.min(last, this.sent + load.batch); this.sent < end; this.sent++) {
        sentAt[this.sent % sentAt.length] = now
        this.send(this.sent, topics[this.sent % topics.length])
      }
      client.output.flush()
    }
  }

  private send(sequence: number, topic: Topic): void {
    const { client, index, payloads } = this
    client.publish(topic, this.header, payloads.of(index, sequence))
    const at = client.output.reserve(0) - payloads.size
    client.output.bytes.writeInt32LE(index, at)
    client.output.bytes.writeInt32LE(sequence, at + 4)
  }
}
