import type { Peer } from '../auth/access.js'
import { NO_BYTES } from '../mqtt/bytes.js'
import { foreignProtocol } from '../mqtt/foreign.js'
import { Frame } from '../mqtt/frame.js'
import { CONNECT, PACKET_NAMES, PUBLISH, SUBSCRIBE, UNSUBSCRIBE } from '../mqtt/packet.js'
import { ProtocolFault, Reason, returnCodeOf } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import type { IncomingAliases } from './aliases.js'
import type { Broker } from './broker.js'
import { type Ending, ending, endingOf, publicWhy } from './endings.js'
import { dispatch } from './handlers/dispatch.js'
import { Inbox, type Span } from './inbox.js'
import { connectionCost } from './memory-budget.js'
import { type Origin, SYSTEM } from './origin.js'
import { Sender } from './sender.js'
import type { Session } from './session.js'
import { Timer } from './timers.js'
import type { Holding, MemoryHolder } from './transit-memory.js'
import type { Wire, WireReader } from './wire.js'

const CONNECT_DEADLINE = 10_000
/** Only PUBLISH may be larger. These packets cost far more time for each byte. */
const MAX_CONTROL_BYTES = 256 * 1024
const MAX_FILTER_LIST_BYTES = 1024 * 1024
/** A client that does not read this many bytes of replies is not read from either. */
const MAX_REPLY_BYTES = 1024 * 1024
/** Publishers wait while this much, or a quarter of `limits.memory`, is on its way to the disk. */
const MAX_PENDING_BYTES = 32 * 1024 * 1024
/** A longer read, such as a whole WebSocket message, is taken in pieces, so that the arena need not hold it. */
const MAX_READ_BYTES = 256 * 1024

const frame = new Frame()
const span: Span = { bytes: NO_BYTES, start: 0, end: 0 }

/** One client's link: cuts its bytes into packets, in order, and ends it in one place. */
export class Connection implements WireReader, MemoryHolder {
  readonly sender: Sender
  /** Set once CONNECT is accepted. */
  session: Session | undefined = undefined
  origin: Origin = SYSTEM
  /** What CONNECT claimed, also if it was refused. */
  clientId: string | undefined = undefined
  username: string | undefined = undefined
  cleanStart = true
  /** In seconds; 0 for none. */
  keepalive = 0
  aliases: IncomingAliases | undefined = undefined
  /** On the monotonic clock: when `limits.rate` allows the next publish, were there no burst. */
  nextPublishAt = 0
  ending: Ending | undefined = undefined
  /** On the wall clock. */
  readonly openedAt: number
  /** On the monotonic clock itself, not the turn's time: the process may have been stopped since the turn began. */
  lastSeen: number
  lastHeader = 0
  bytesReceived = 0
  /** Whether CONNECT was read far enough to answer it. */
  answerable = false
  private readonly inbox: Inbox
  private readonly timer = new Timer(() => this.checkSilence())
  /** What it has taken from `limits.state`. */
  private charged = 0
  private suspended = false
  private paused = false
  /** The wire closed while packets still waited their turn. */
  private lost: string | undefined = undefined

  constructor(
    readonly broker: Broker,
    readonly wire: Wire,
    /** The name of the bridge, if this is the local end of one. */
    readonly bridge?: string,
  ) {
    broker.turn.begin()
    this.sender = new Sender(broker, this)
    this.inbox = new Inbox(broker.transit, broker.turn.arena)
    this.openedAt = broker.turn.wall
    this.lastSeen = broker.turn.clock.monotonic()
    broker.timers.set(this.timer, this.lastSeen + CONNECT_DEADLINE)
    this.charge(connectionCost(wire.peer))
  }

  get peer(): Peer {
    return this.wire.peer
  }

  /** Nobody waits for an answer, and nothing that was sent is left to handle. */
  get gone(): boolean {
    return this.ending !== undefined || (this.lost !== undefined && this.inbox.length === 0)
  }

  received(bytes: Buffer, length: number): void {
    const { inbox } = this
    for (let at = 0; this.ending === undefined; ) {
      // What follows a large packet would not fit in that packet's buffer.
      const size = Math.min(length - at, inbox.lackOfLarge || (this.suspended ? length : MAX_READ_BYTES))
      this.read(at === 0 ? bytes : bytes.subarray(at), size)
      at += size
      if (at === length) break
    }
    const { assembling } = this.wire
    if (assembling !== undefined && this.ending === undefined) {
      inbox.noteAssembling(assembling)
      // Such a transport also answers pings by itself.
      this.sender.recount()
    }
    this.broker.transit.enforce()
  }

  drained(): void {
    this.sender.schedule()
  }

  closed(why: string): void {
    if (this.suspended && this.ending === undefined) this.lost = why
    // When thousands of links fall together, the other clients are served in between.
    else if (this.broker.turn.long) this.broker.turn.later(() => this.close(ending('connection-lost', why)))
    else this.close(ending('connection-lost', why))
  }

  /** The outbox has been written as far as it can be. */
  flushed(): void {
    const { sender } = this
    if (sender.backlog === 0) sender.replyBytes = 0
    if (this.paused && !this.suspended && !sender.held && sender.replyBytes <= MAX_REPLY_BYTES) {
      this.paused = false
      this.wire.resume()
    }
    this.session?.courier.nudge()
  }

  /** Later packets wait, unread, until `next` has had the result. */
  suspend<Result>(waiting: Promise<Result>, next: (result: Result) => void): void {
    const { turn } = this.broker
    this.suspended = true
    waiting.then(
      (result) => turn.later(() => this.proceed(() => next(result))),
      (error: unknown) => turn.later(() => this.fail(error)),
    )
  }

  /** Counts memory against `limits.state`, until the connection ends or it is given back with a negative amount. */
  charge(bytes: number): void {
    if (this.ending !== undefined) return
    this.charged += bytes
    this.broker.memory.connections.bytes += bytes
  }

  /** Starts the keepalive in place of the CONNECT deadline. */
  accepted(session: Session): void {
    this.session = session
    this.lastSeen = this.broker.turn.clock.monotonic()
    this.checkSilence()
  }

  close(end: Ending): void {
    if (this.ending !== undefined) return
    const { broker, session } = this
    broker.turn.begin()
    broker.router.run.end()
    this.charge(-this.charged)
    this.ending = end
    this.inbox.clear()
    this.inbox.noteAssembling(0)
    broker.timers.clear(this.timer)
    broker.forget(this, end)
    this.tell(end)
    this.sender.close()
    if (session === undefined) broker.events.refused.emit(this, end)
    else broker.sessions.detach(session, this, end)
    if (session?.ended && session.courier.queue.looseBytes > 0) broker.transit.freeing.add(session.courier.queue)
  }

  measure(): Record<'input' | 'output', Holding> {
    const output = this.sender.measure()
    if (this.ending === undefined) output.bytes += this.session?.courier.queue.looseBytes ?? 0
    const idleMs = this.paused ? 0 : Math.max(0, this.broker.turn.now - this.lastSeen)
    return { input: { bytes: this.inbox.bytes, idleMs }, output }
  }

  linger(): boolean {
    return this.sender.linger()
  }

  /** A client whose output is not the trouble is still told why. */
  evict(why: string): void {
    const { input } = this.measure()
    this.close(ending('memory-limit', why))
    if (this.sender.measure().bytes > input.bytes) this.sender.abort(why)
  }

  private read(bytes: Buffer, length: number): void {
    const { broker, inbox, sender } = this
    broker.turn.relieve()
    broker.counters.bytesReceived += length
    this.bytesReceived += length
    this.lastSeen = broker.turn.clock.monotonic()
    if (this.suspended || inbox.lacksAfter(length)) {
      inbox.add(bytes, 0, length)
      if (this.suspended) this.pause()
      return
    }
    this.handle(inbox.join(bytes, length, span))
    if (sender.replyBytes > MAX_REPLY_BYTES && sender.backlog > 0) this.pause()
    else if (sender.held && broker.journal.pendingBytes > Math.min(MAX_PENDING_BYTES, broker.transit.limit / 4))
      this.pause()
  }

  private tell(end: Ending): void {
    const { sender } = this
    const { reason } = end
    if (reason === undefined || (end.code === 'store-failing' && sender.bytesSent === 0 && this.session)) return
    const returnCode = returnCodeOf(reason)
    if (this.session !== undefined) {
      if (sender.v5) sender.explained({ cmd: 'disconnect', reasonCode: reason }, publicWhy(end))
    } else if (this.answerable && (sender.v5 || returnCode !== undefined)) {
      const reasonCode = reason === Reason.shuttingDown ? Reason.serverUnavailable : reason
      sender.explained({ cmd: 'connack', sessionPresent: false, reasonCode, returnCode }, publicWhy(end))
    }
  }

  private handle({ bytes, start, end }: Span): void {
    const { turn, router } = this.broker
    const { limits } = this.broker.config
    let at = start
    let wanted = 0
    try {
      while (at < end && this.ending === undefined && !this.suspended) {
        if (this.session === undefined && at + 1 < end && !this.checkFirstBytes(bytes[at], bytes[at + 1])) return
        if (!frame.open(bytes, at, end)) break
        const size = frame.end - at
        if (size > Math.min(MAX_CONTROL_BYTES, limits.packetSize) && !this.checkSize(size)) return
        if (frame.end > end) {
          wanted = size
          break
        }
        at = frame.end
        this.lastHeader = frame.header
        dispatch(this, frame)
        turn.spent += 1 + (size >> 6)
        if (turn.shouldYield(this) && !this.suspended) this.suspend(Promise.resolve(), () => {})
      }
    } catch (error) {
      this.fail(error)
    }
    router.run.end()
    if (at === end || this.ending !== undefined) return
    this.inbox.keep(bytes, at, end, wanted)
  }

  private proceed(next: () => void): void {
    if (this.ending !== undefined) return
    this.suspended = false
    try {
      next()
    } catch (error) {
      this.fail(error)
    }
    if (this.suspended || this.ending !== undefined) return
    this.handle(this.inbox.join(NO_BYTES, 0, span))
    this.broker.transit.enforce()
    if (this.lost !== undefined) this.closed(this.lost)
    else if (this.paused) this.sender.schedule()
  }

  private pause(): void {
    if (this.paused) return
    this.paused = true
    this.wire.pause()
  }

  private fail(error: unknown): void {
    if (error instanceof ProtocolFault) return this.close(endingOf(error))
    this.broker.events.bug.emit(error)
    this.close(ending('bug', `an error in hubctl: ${messageOf(error)}`))
  }

  /** [MQTT-3.1.0-1] */
  private checkFirstBytes(first: number, second: number): boolean {
    if (first >> 4 === CONNECT && first !== 0x16) return true
    const foreign = foreignProtocol(first, second)
    if (foreign !== undefined) this.close(ending('wrong-transport', foreign))
    else this.close(ending('malformed-packet', `${PACKET_NAMES[first >> 4]}: the first packet must be a plain CONNECT`))
    return false
  }

  /** For the packet in `frame`. False if it is too large, and the connection has been closed. */
  private checkSize(size: number): boolean {
    const type = frame.header >> 4
    const { packetSize } = this.broker.config.limits
    const forType = type === SUBSCRIBE || type === UNSUBSCRIBE ? MAX_FILTER_LIST_BYTES : MAX_CONTROL_BYTES
    const configured = this.session !== undefined && (type === PUBLISH || packetSize <= forType)
    const limit = configured ? packetSize : forType
    if (size <= limit) return true
    const source = configured ? '(message.length.max)' : this.session ? 'for such a packet' : 'before login'
    const why = `its ${PACKET_NAMES[type]} of ${size} bytes is over the limit of ${limit} ${source}`
    this.close(ending('oversize-packet', why))
    return false
  }

  /** [MQTT-3.1.2-22] */
  private checkSilence(): void {
    const { turn, timers } = this.broker
    if (this.session === undefined) {
      // A login that takes long is our delay, not the client's.
      if (this.suspended && this.clientId !== undefined) timers.set(this.timer, turn.now + CONNECT_DEADLINE)
      else this.close(ending('connect-timeout', `no whole CONNECT came within ${CONNECT_DEADLINE / 1000} s`))
      return
    }
    if (this.keepalive === 0) return timers.clear(this.timer)
    const unread = this.wire.yielding || (this.paused && this.sender.replyBytes <= MAX_REPLY_BYTES)
    if (unread) this.lastSeen = turn.clock.monotonic()
    const deadline = this.lastSeen + 1500 * this.keepalive
    if (deadline > turn.now) return void timers.set(this.timer, deadline)
    const silence = ((turn.now - this.lastSeen) / 1000).toFixed(1)
    const last = PACKET_NAMES[this.lastHeader >> 4]
    this.close(
      ending('keepalive-timeout', `silent for ${silence} s after a ${last}, with a keepalive of ${this.keepalive} s`),
    )
  }
}
