import type { Publish } from '../../mqtt/publish.js'
import { isFailure } from '../../mqtt/reasons.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { UserError } from '../../text/user-error.js'
import type { MqttClient } from '../mqtt-client.js'
import { explainReason } from '../refusals.js'
import type { Clients } from './clients.js'
import type { BenchOptions, Faults, Load } from './load.js'
import type { Meter } from './meter.js'
import { Payloads, PROBE, STAMP_BYTES } from './payloads.js'
import { BenchPublisher } from './publisher.js'
import { Sequence } from './sequence.js'

const OPENED_AT_ONCE = 32

const publishersOf = ({ shape, clients }: Load): number => (shape === 'fan-out' ? 1 : clients)
const subscribersOf = ({ shape, clients }: Load): number => (shape === 'fan-in' ? 1 : clients)

/** The publishers and subscribers of a run, and the check of every delivery. */
export class Traffic {
  readonly publishers: BenchPublisher[] = []
  private readonly subscribers: MqttClient[] = []
  private readonly payloads: Payloads
  /** The publisher and subscriber pairs that no probe has passed between yet. */
  private readonly untested = new Set<Sequence>()
  /** Publishers whose window may have moved. */
  private readonly moved: BenchPublisher[] = []
  private running = false

  constructor(
    private readonly load: Load,
    private readonly meter: Meter,
    private readonly faults: Faults,
    private readonly onEnd: (error?: Error) => void,
  ) {
    this.payloads = new Payloads(load.size)
  }

  async connect(clients: Clients, { target, subTarget }: BenchOptions): Promise<void> {
    const { load } = this
    const count = publishersOf(load)
    await inParallel(Array(count).keys(), OPENED_AT_ONCE, async (index) => {
      const share = Math.ceil((load.messages - index) / count)
      this.addPublisher(await clients.open(target, `p${index}`, false), index, share)
    })
    await inParallel(Array(subscribersOf(load)).keys(), OPENED_AT_ONCE, async (index) => {
      const client = await clients.open(subTarget, `s${index}`, load.persistent)
      const paired = load.shape === 'pairs'
      this.addSubscriber(client, paired ? [this.publishers[index]] : this.publishers)
      await client.subscribe([`${load.subPrefix}/${paired ? index : '+'}/+`], load.qos)
    })
  }

  /**
   * Sends probes, because a subscription takes time to reach other nodes. Returns true once every pair has passed one.
   */
  probe(): boolean {
    for (const publisher of this.publishers) {
      if (publisher.readers.some((reader) => this.untested.has(reader))) publisher.probe()
    }
    return this.untested.size === 0
  }

  start(): void {
    this.running = true
    for (const publisher of this.publishers) publisher.sendMore()
  }

  /** Waits for duplicates and refusals that are still in flight. */
  async settle(): Promise<void> {
    await Promise.all(this.publishers.map(({ client }) => client.roundTrip()))
    await Promise.all(this.subscribers.map((client) => client.roundTrip()))
  }

  stop(): void {
    this.running = false
  }

  private addPublisher(client: MqttClient, index: number, count: number): void {
    const publisher = new BenchPublisher(client, index, count, this.load, this.payloads)
    this.publishers[index] = publisher
    client.onProgress = () => this.running && publisher.sendMore()
    client.onAck = (_packetId, reason) => {
      if (isFailure(reason)) this.onEnd(new UserError(`The broker refused a message: ${explainReason(reason)}`))
    }
  }

  private addSubscriber(client: MqttClient, sources: BenchPublisher[]): void {
    const first = sources[0].index
    const sequences = sources.map((publisher) => {
      const sequence = new Sequence(publisher.count, this.load.topics, this.faults)
      publisher.readers.push(sequence)
      this.untested.add(sequence)
      return sequence
    })
    this.subscribers.push(client)
    client.onMessage = (message) => {
      const index = message.payloadSize < STAMP_BYTES ? -1 : message.bytes.readInt32LE(message.payloadStart) - first
      if (index < 0 || index >= sources.length) this.faults.corrupt++
      else this.check(message, sources[index], sequences[index], client.readAt)
    }
    client.onProgress = () => {
      if (this.meter.completed === this.meter.expected) this.onEnd()
    }
  }

  private check(message: Publish, publisher: BenchPublisher, sequence: Sequence, now: number): void {
    const number = message.bytes.readInt32LE(message.payloadStart + 4)
    if (number === PROBE) return void this.untested.delete(sequence)
    if (number < 0 || number >= publisher.sent) return void this.faults.corrupt++
    const topics = publisher.arrivingTopics
    const intact =
      message.topic.equals(topics[number % topics.length]) && this.payloads.matches(message, publisher.index, number)
    if (!intact) this.faults.corrupt++
    if (sequence.note(number)) this.meter.complete(publisher.timeOf(number), now)
    if (publisher.moved) return
    publisher.moved = true
    if (this.moved.push(publisher) === 1) setImmediate(this.sendMoved)
  }

  private readonly sendMoved = (): void => {
    for (const publisher of this.moved.splice(0)) {
      publisher.moved = false
      if (this.running) publisher.sendMore()
    }
  }
}
