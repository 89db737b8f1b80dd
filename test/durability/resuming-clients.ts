import { setTimeout as sleep } from 'node:timers/promises'
import { expect } from 'vitest'
import { Incoming, Outgoing } from '../support/exchanges.js'
import { connect, persistent } from '../support/raw-client.js'

/** A message's number, padded to a size that follows from it. Now and then it outgrows a segment of the log. */
const payloadOf = (number) => `${number} `.padEnd(number % 499 === 498 ? 70_000 : 10 + ((number * 37) % 900), '.')

/** A client that keeps its session state from one connection to the next, as the specification asks. */
class FaithfulClient {
  link
  /** Resolves when the connection has ended, and rejects if the broker broke a delivery guarantee. */
  running

  constructor(readonly options) {}

  async resume(port) {
    const known = this.link !== undefined
    this.link = await connect(port, persistent(this.options.clientId, this.options))
    expect(this.link.connack.sessionPresent, this.options.clientId).toBe(known)
    await this.begin(known)
    this.running = (async () => {
      for await (const packet of this.link) await this.handle(packet)
    })()
  }
}

/** Publishes numbered messages on one topic, as fast as they are acknowledged. */
export class Publisher extends FaithfulClient {
  /** The highest number acknowledged. */
  acknowledged = -1
  stopped = false
  /** On this connection: the shortest time, in ms, from its last PUBLISH to having all of them acknowledged. */
  quickest
  private sentAt = 0
  private readonly outgoing = new Outgoing((packet) => this.link.send(packet))

  constructor(
    options,
    readonly stream,
    private readonly inFlight = 30,
  ) {
    super(options)
  }

  get count() {
    return this.outgoing.count
  }

  begin() {
    this.quickest = Number.POSITIVE_INFINITY
    this.sentAt = performance.now()
    this.outgoing.resend()
    this.fill()
  }

  handle(answer) {
    // A PUBCOMP lost in the crash leaves a PUBREL that the broker no longer knows.
    expect(answer.cmd === 'pubcomp' ? [0, 0x92] : [0]).toContain(answer.reasonCode ?? 0)
    const taken = this.outgoing.answered(answer)
    if (answer.cmd !== 'pubcomp') this.acknowledged = Number.parseInt(taken.payload, 10)
    if (this.outgoing.size === 0) this.quickest = Math.min(this.quickest, performance.now() - this.sentAt)
    this.fill()
  }

  private fill() {
    while (!this.stopped && this.outgoing.size < this.inFlight) {
      this.sentAt = performance.now()
      this.outgoing.publish((number) => ({ ...this.stream, payload: payloadOf(number) }))
    }
  }
}

/**
 * Checks that each topic's numbers come with no gap and in order, and at QoS 2 only once.
 * At QoS 1 they may start again from an earlier one, but the last copies must be in order too.
 */
export class Subscriber extends FaithfulClient {
  /** By the topic's last level: how many different messages have come. */
  readonly counts = {}
  /** The same, counting only up to the first whose last copy is older than that of the one before. */
  private readonly inOrder = {}
  private readonly incoming = new Incoming((packet) => this.link.send(packet))

  constructor(
    options,
    private readonly filter,
    private readonly qos,
  ) {
    super(options)
  }

  async begin(known) {
    if (!known) await this.link.subscribe(this.filter, this.qos)
  }

  handle(packet) {
    if (this.incoming.take(packet)) this.check(packet)
  }

  private check({ topic, text, qos }) {
    const stream = topic.split('/').at(-1)
    const number = Number.parseInt(text, 10)
    const next = this.counts[stream] ?? 0
    const fault = (what) => new Error(`${this.options.clientId} got ${topic} ${number} ${what}, with ${next} due`)
    if (text !== payloadOf(number)) throw fault('damaged')
    if (number > next) throw fault('after a gap')
    if (number < next && qos === 2) throw fault('again at QoS 2')
    const inOrder = this.inOrder[stream] ?? 0
    if (number === next && inOrder < next)
      throw fault(`after a repeat of ${inOrder - 1} that its successors did not follow`)
    if (number === next) this.counts[stream] = next + 1
    if (number <= inOrder) this.inOrder[stream] = number + 1
  }
}

/**
 * Sometimes pauses for longer than a deferred commit waits. Messages that it has not handled when the connection ends
 * are discarded.
 */
export class SlowSubscriber extends Subscriber {
  private handled = 0

  async handle(packet) {
    if (++this.handled % 100 === 0) await sleep(60)
    if (!this.link.ended) super.handle(packet)
  }
}
