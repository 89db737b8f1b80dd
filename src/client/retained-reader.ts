import { setTimeout as delay } from 'node:timers/promises'
import type { Message } from '../broker/model/message.js'
import { lowerQos, type QoS } from '../mqtt/packet.js'
import { UserError } from '../text/user-error.js'
import { MqttClient } from './mqtt-client.js'
import type { Target } from './target.js'

/** MQTT does not mark the last retained message, so a pause this long stands for the end. */
const QUIET_MS = 2000
const POLL_MS = 20
/** A QoS 2 batch takes a few round trips, so the first polls do not pause. */
const QUICK_POLLS = 50
/** Well below what brokers queue for one client. */
const TOPICS_AT_ONCE = 100
const COUNT_TOPIC = '$SYS/broker/retained messages/count'

const isSys = (topic: string): boolean => /^\$SYS(\/|$)/.test(topic)

/**
 * Reads any broker's retained messages. A broker queues only so many QoS 1 and 2 messages for a client, 1,000 in
 * Mosquitto, and QoS 0 hides a message's own QoS. So the topics are listed at QoS 0, and then fetched a few at a time.
 */
export class RetainedReader {
  private constructor(private readonly client: MqttClient) {}

  static async open(target: Target): Promise<RetainedReader> {
    return new RetainedReader(await MqttClient.open(target))
  }

  /** The topics that these filters match, apart from the broker's own. */
  async list(filters: string[]): Promise<string[]> {
    const topics = new Set<string>()
    await this.collect(filters, 0, ({ topic }) => topics.add(topic.toString()))
    return [...topics].filter((topic) => !isSys(topic))
  }

  /** How many it says that it holds outside `$SYS`, if it says so as Mosquitto does, and lets us see. */
  async statedCount(): Promise<number | undefined> {
    const own = new Map<string, string>()
    try {
      await this.collect(['$SYS/#'], 0, ({ topic, payload }) => own.set(topic.toString(), payload.toString()))
    } catch (error) {
      if (!(error instanceof UserError)) throw error
    }
    return own.has(COUNT_TOPIC) ? Number(own.get(COUNT_TOPIC)) - own.size : undefined
  }

  /** A topic whose message has been deleted meanwhile is left out. */
  async *fetch(topics: string[]): AsyncGenerator<Message> {
    const qos = lowerQos(2, (this.client.limits.maximumQoS ?? 2) as QoS)
    for (let at = 0; at < topics.length; at += TOPICS_AT_ONCE) {
      const batch = topics.slice(at, at + TOPICS_AT_ONCE)
      const found = new Map<string, Message>()
      await this.collect(
        batch,
        qos,
        (message) => found.set(message.topic.toString(), message.copy()),
        () => found.size >= batch.length,
      )
      yield* found.values()
    }
  }

  close(): Promise<void> {
    return this.client.close()
  }

  private async collect(
    filters: string[],
    qos: QoS,
    take: (message: Message) => void,
    whole = () => false,
  ): Promise<void> {
    const { client } = this
    let lastAt = 0
    client.onMessage = (message) => {
      // A message that is published meanwhile comes without the flag.
      if (!message.retain) return
      lastAt = performance.now()
      take(message)
    }
    await client.subscribe(filters, qos)
    lastAt = performance.now()
    // The round trip waits for a large message on a slow link, and fails if the connection has ended.
    for (let polls = 0; !whole() && performance.now() - lastAt < QUIET_MS; polls++) {
      if (polls > QUICK_POLLS) await delay(POLL_MS)
      await client.roundTrip()
    }
    await client.unsubscribe(filters)
  }
}
