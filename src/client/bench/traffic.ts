import type { Publish } from '../../mqtt/publish.js'
import { isFailure } from '../../mqtt/reasons.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { UserError } from '../../text/user-error.js'
import type { Link } from '../link.js'
import { explainReason } from '../refusals.js'
import type { Clients } from './clients.js'
import type { BenchOptions, Faults, Load } from './load.js'
import type { Meter } from './meter.js'
import { Payloads, PROBE, STAMP_BYTES } from './payloads.js'
import { Publisher } from './publisher.js'
import { Sequence } from './sequence.js'

const OPENED_AT_ONCE = 32

const publishersOf = ({ shape, clients }: Load): number => (shape === 'fan-out' ? 1 : clients)
const subscribersOf = ({ shape, clients }: Load): number => (shape === 'fan-in' ? 1 : clients)

/** The publishers and subscribers of a run, and the check of every delivery. */
export class Traffic {
  readonly publishers: Publisher[] = []
  private readonly subscribers: Link[] = []
  private readonly payloads: Payloads
  /** The ways from a publisher to a subscriber that no probe has come along yet. */
  private readonly untested = new Set<Sequence>()
  /** Publishers whose window may have moved. */
  private readonly moved: Publisher[] = []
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
      const link = await clients.open(subTarget, `s${index}`, load.persistent)
      const paired = load.shape === 'pairs'
      this.addSubscriber(link, paired ? [this.publishers[index]] : this.publishers)
      await link.subscribe([`${load.subPrefix}/${paired ? index : '+'}/+`], load.qos)
    })
  }

  /** A subscription takes time to reach another node. False until a probe has come along every way. */
  probe(): boolean {
    for (const publisher of this.publishers) {
      if (publisher.readers.some((reader) => this.untested.has(reader))) publisher.probe()
    }
    return this.untested.size === 0
  }

  start(): void {
    this.running = true
    for (const publisher of this.publishers) publisher.pump()
  }

  /** Gives repeats and refusals that are still on their way the time to arrive. */
  async settle(): Promise<void> {
    await Promise.all(this.publishers.map(({ link }) => link.roundTrip()))
    await Promise.all(this.subscribers.map((link) => link.roundTrip()))
  }

  stop(): void {
    this.running = false
  }

  private addPublisher(link: Link, index: number, count: number): void {
    const publisher = new Publisher(link, index, count, this.load, this.payloads)
    this.publishers[index] = publisher
    link.onProgress = () => this.running && publisher.pump()
    link.onAck = (_packetId, reason) => {
      if (isFailure(reason)) this.onEnd(new UserError(`The broker refused a message: ${explainReason(reason)}`))
    }
  }

  private addSubscriber(link: Link, sources: Publisher[]): void {
    const first = sources[0].index
    const sequences = sources.map((publisher) => {
      const sequence = new Sequence(publisher.count, this.load.topics, this.faults)
      publisher.readers.push(sequence)
      this.untested.add(sequence)
      return sequence
    })
    this.subscribers.push(link)
    link.onMessage = (message) => {
      const index = message.payloadSize < STAMP_BYTES ? -1 : message.bytes.readInt32LE(message.payloadStart) - first
      if (index < 0 || index >= sources.length) this.faults.corrupt++
      else this.check(message, sources[index], sequences[index], link.readAt)
    }
    link.onProgress = () => {
      if (this.meter.completed === this.meter.expected) this.onEnd()
    }
  }

  private check(message: Publish, publisher: Publisher, sequence: Sequence, now: number): void {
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
    if (this.moved.push(publisher) === 1) setImmediate(this.pumpMoved)
  }

  private readonly pumpMoved = (): void => {
    for (const publisher of this.moved.splice(0)) {
      publisher.moved = false
      if (this.running) publisher.pump()
    }
  }
}
