import type { Broker, Waiter } from '../../broker/index.js'
import type { Message } from '../../broker/model/message.js'
import type { DeliveryOptions } from '../../broker/model/subscription-options.js'
import { messageOf } from '../../text/user-error.js'
import type { MemberRecord } from '../membership/membership.js'
import type { Bus } from '../nats/bus.js'
import { type BatchReader, BatchWriter, readBatch } from './batch.js'
import type { CallArgs, CallResult, Calls, SessionEvent } from './protocol.js'
import { ReliableChannel } from './reliable-channel.js'

/** Once this much is unsent or unacknowledged, messages wait in their mirrors' queues. */
const HIGH_WATER_BYTES = 8 * 1024 * 1024

/** Travels as a JSON note in a batch. */
type ControlMessage =
  | { news: SessionEvent }
  | { call: number; name: keyof Calls; args: unknown }
  | { answer: number; result?: object; error?: string }

/** The other end is gone, or could not answer. */
export class LinkFailure extends Error {}

export type CallHandlers = {
  [Name in keyof Calls]: (
    args: CallArgs<Name>,
    link: PeerLink,
    bytes: Buffer,
  ) => CallResult<Name> | Promise<CallResult<Name>>
}

export interface LinkListener {
  reader: Omit<BatchReader, 'note'>
  sessionEvent(event: SessionEvent): void
  /** Called when a full link accepts messages again. */
  drained(): void
  handlers: CallHandlers
}

/** All traffic with one other member. It is batched by turn, and waits for the commit gate where necessary. */
export class PeerLink implements Waiter {
  closed = false
  /** Bytes of control messages written without a lease since the peer's last frame. They have no queue to wait in. */
  unleasedBytes = 0
  private readonly onClose = new Set<() => void>()
  private readonly channel: ReliableChannel
  private readonly writer = new BatchWriter()
  private readonly listener: LinkListener
  private readonly reader: BatchReader
  private gate = 0
  private readonly held: { commit: number; batch: Buffer }[] = []
  private heldBytes = 0
  /** Pairs of handle and packet id that wait for a commit. Their order is irrelevant, so they delay nothing else. */
  private readonly settlements: { commit: number; pairs: number[] }[] = []
  private readonly calls = new Map<number, { resolve(answer: object): void; reject(error: Error): void }>()
  private lastCall = 0
  private flushing = false
  private wasFull = false

  constructor(
    bus: Bus,
    private readonly broker: Broker,
    ownRunner: string,
    public peer: MemberRecord,
    listen: (link: PeerLink) => LinkListener,
  ) {
    this.channel = new ReliableChannel(bus, bus.subject('link', peer.runner, ownRunner), (batch) =>
      readBatch(batch, this.reader),
    )
    this.listener = listen(this)
    this.reader = { ...this.listener.reader, note: (note, bytes) => this.read(note as ControlMessage, bytes) }
  }

  get backlog(): number {
    return this.writer.size + this.heldBytes + this.channel.size
  }

  get hasRoom(): boolean {
    this.wasFull ||= this.backlog >= HIGH_WATER_BYTES
    return !this.wasFull
  }

  deliver(
    message: Message,
    handle: number,
    header: number,
    packetId: number,
    options: DeliveryOptions | undefined,
  ): void {
    this.writer.delivery(message, handle, header, packetId, options)
    this.schedule()
  }

  /** Acknowledges a delivery to its sender: at once, or after the next commit if the session is `stored`. */
  settle(handle: number, packetId: number, stored: boolean): void {
    if (!stored) {
      this.writer.settlement(handle, packetId)
      return this.schedule()
    }
    const commit = this.broker.journal.need()
    if (this.settlements.at(-1)?.commit !== commit) {
      this.settlements.push({ commit, pairs: [] })
      this.broker.journal.wait(commit, this)
    }
    this.settlements[this.settlements.length - 1].pairs.push(handle, packetId)
  }

  /** Makes whatever is sent next follow the settlements that still wait for a commit. */
  settleFirst(): void {
    if (this.settlements.length === 0) return
    this.holdForCommit()
    this.writeSettlements(this.gate)
  }

  holdForCommit(): void {
    const commit = this.broker.journal.need()
    if (commit !== this.gate) this.broker.journal.wait(commit, this)
    this.gate = commit
  }

  sendEvent(event: SessionEvent): void {
    this.write({ news: event })
  }

  /** Rejects with a LinkFailure. There is no timeout, because a member that does not answer is soon taken over. */
  call<Name extends keyof Calls>(name: Name, args: CallArgs<Name>, bytes?: Buffer): Promise<CallResult<Name>> {
    if (this.closed) return Promise.reject(this.failure())
    this.write({ call: ++this.lastCall, name, args }, bytes)
    return new Promise((resolve, reject) => this.calls.set(this.lastCall, { resolve, reject }))
  }

  receive(frame: Buffer): void {
    this.broker.turn.flushIfDue()
    this.unleasedBytes = 0
    this.channel.receive(frame)
    this.schedule()
  }

  tick(): void {
    this.channel.checkProgress()
  }

  committed(): void {
    this.schedule()
  }

  /** The journal retries the commit, so keep waiting for it. */
  commitFailed(): void {
    if (!this.closed) this.broker.journal.wait(this.broker.journal.need(), this)
  }

  flush(): void {
    this.flushing = false
    if (this.closed) return
    const { committed } = this.broker.journal
    const { held, writer } = this
    this.writeSettlements(committed)
    if (writer.size > 0) {
      this.heldBytes += writer.size
      held.push({ commit: this.gate, batch: writer.take() })
    }
    while (held.length > 0 && held[0].commit <= committed) {
      const [{ batch }] = held.splice(0, 1)
      this.heldBytes -= batch.length
      this.channel.send(batch)
    }
    this.channel.flush()
    if (!this.wasFull || this.backlog > HIGH_WATER_BYTES / 2) return
    this.wasFull = false
    this.listener.drained()
  }

  /** Returns the function that stops listening. */
  whenClosed(listener: () => void): () => void {
    if (this.closed) queueMicrotask(listener)
    else this.onClose.add(listener)
    return () => this.onClose.delete(listener)
  }

  close(): void {
    this.closed = true
    for (const listener of this.onClose) listener()
    for (const { reject } of this.calls.values()) reject(this.failure())
    this.calls.clear()
  }

  private writeSettlements(upTo: number): void {
    const { settlements, writer } = this
    while (settlements.length > 0 && settlements[0].commit <= upTo) {
      const [{ pairs }] = settlements.splice(0, 1)
      for (let at = 0; at < pairs.length; at += 2) writer.settlement(pairs[at], pairs[at + 1])
    }
  }

  private failure(why = 'it is gone'): LinkFailure {
    return new LinkFailure(`node ${this.peer.name} did not answer: ${why}`)
  }

  private write(note: ControlMessage, bytes?: Buffer): void {
    const { size } = this.writer
    this.writer.note(note, bytes)
    this.schedule()
    if (!this.broker.cluster.leased) this.unleasedBytes += this.writer.size - size
  }

  private schedule(): void {
    if (this.flushing) return
    this.flushing = true
    this.broker.turn.willFlush(this)
  }

  private read(note: ControlMessage, bytes: Buffer): void {
    if ('news' in note) return this.listener.sessionEvent(note.news)
    if ('call' in note) return void this.answer(note.call, note.name, note.args, bytes)
    const call = this.calls.get(note.answer)
    this.calls.delete(note.answer)
    if (note.error === undefined) call?.resolve({ ...note.result, bytes })
    else call?.reject(this.failure(note.error))
  }

  private async answer(answer: number, name: keyof Calls, args: unknown, attached: Buffer): Promise<void> {
    try {
      const { bytes, ...result } = await this.listener.handlers[name](args as never, this, attached)
      this.write({ answer, result }, bytes)
    } catch (error) {
      this.write({ answer, error: messageOf(error) })
    }
  }
}
