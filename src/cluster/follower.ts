import { randomUUID } from 'node:crypto'
import { AckPolicy, type ConsumerMessages, DeliverPolicy, type JsMsg } from '@nats-io/jetstream'
import { nanos } from '@nats-io/transport-node'
import type { Bus, Stream } from './bus.js'

const FETCH_BYTES = 8 * 1024 * 1024
const FETCH_MS = 2000
/** With nothing new for this long while more is known to be there, the consumer is taken to be lost. */
const STALL_MS = 3000

/** Reads the messages of some subjects in order, from the first, and keeps up with new ones until it is aborted. */
export class Follower {
  /** Everything up to this sequence number has been visited. */
  position = 0
  /** Resolves once all that was there at the start has been visited. */
  readonly caughtUp: Promise<void>
  private waiters: { seq: number; resolve(): void }[] = []
  private fetching: ConsumerMessages | undefined = undefined
  private stalled = false
  private progressAt = performance.now()

  constructor(
    private readonly bus: Bus,
    private readonly stream: Stream,
    private readonly key: string,
    private readonly signal: AbortSignal,
    private readonly visit: (message: JsMsg) => void | Promise<void>,
  ) {
    const watchdog = setInterval(() => this.checkProgress(), STALL_MS / 3)
    signal.addEventListener('abort', () => {
      clearInterval(watchdog)
      this.fetching?.stop()
      this.advance(Number.POSITIVE_INFINITY)
    })
    this.caughtUp = this.start()
  }

  /** Also resolves if the follower is aborted. */
  reach(seq: number): Promise<void> {
    if (seq <= this.position) return Promise.resolve()
    if (this.waiters.length === 0) this.progressAt = performance.now()
    return new Promise((resolve) => this.waiters.push({ seq, resolve }))
  }

  private async start(): Promise<void> {
    const end = await this.bus.retry(this.signal, () => this.lastSeq())
    this.bus.retry(this.signal, () => this.consume()).catch(() => {})
    await this.reach(end)
    this.signal.throwIfAborted()
  }

  private async lastSeq(): Promise<number> {
    return (await this.bus.manager.streams.info(this.bus.streamName(this.stream))).state.last_seq
  }

  /** Ends only by throwing, after which a new consumer starts where this one got to. */
  private async consume(): Promise<never> {
    const { bus } = this
    const stream = bus.streamName(this.stream)
    const end = await this.lastSeq()
    const info = await bus.manager.consumers.add(stream, {
      name: randomUUID(),
      filter_subject: bus.subject(this.stream, this.key),
      deliver_policy: DeliverPolicy.StartSequence,
      opt_start_seq: this.position + 1,
      ack_policy: AckPolicy.None,
      inactive_threshold: nanos(5 * FETCH_MS),
      num_replicas: 1,
      mem_storage: true,
    })
    const consumer = bus.js.consumers.getConsumerFromInfo(info)
    let delivered = 0
    this.stalled = false
    this.progressAt = performance.now()
    if (info.num_pending === 0) this.advance(end)
    while (!this.stalled && !this.signal.aborted) {
      this.fetching = await consumer.fetch({ max_bytes: FETCH_BYTES, expires: FETCH_MS })
      for await (const message of this.fetching) {
        const { deliverySequence, streamSequence, pending } = message.info
        if (deliverySequence !== ++delivered || this.signal.aborted) throw new Error('a message from NATS went missing')
        await this.visit(message)
        this.advance(pending === 0 ? Math.max(streamSequence, end) : streamSequence)
      }
    }
    throw new Error('NATS stopped delivering')
  }

  private advance(seq: number): void {
    this.position = Math.max(this.position, seq)
    this.progressAt = performance.now()
    if (this.waiters.length === 0) return
    for (const waiter of this.waiters) if (waiter.seq <= this.position) waiter.resolve()
    this.waiters = this.waiters.filter((waiter) => waiter.seq > this.position)
  }

  private checkProgress(): void {
    if (this.waiters.length === 0 || performance.now() - this.progressAt < STALL_MS) return
    this.stalled = true
    this.fetching?.stop()
  }
}
