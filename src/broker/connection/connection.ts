import type { Access, Peer } from '../../auth/access.js'
import type { Config } from '../../config/config.js'
import { NO_BYTES } from '../../mqtt/bytes.js'
import { foreignProtocol, UNEXPECTED_PROXY_HEADER } from '../../mqtt/foreign.js'
import { Frame } from '../../mqtt/frame.js'
import { CONNECT, PACKET_NAMES, PUBLISH, SUBSCRIBE, UNSUBSCRIBE } from '../../mqtt/packet.js'
import { ProtocolFault, Reason, returnCodeOf } from '../../mqtt/reasons.js'
import { isoTime } from '../../text/phrases.js'
import { messageOf } from '../../text/user-error.js'
import { EndConnection, type Ending, ending, endingOf, publicWhy } from '../model/endings.js'
import { type Origin, SYSTEM } from '../model/origin.js'
import type { Signal } from '../ports/signal.js'
import type { Wire, WireReader } from '../ports/wire.js'
import { connectionCost, type MemoryBudget } from '../runtime/memory-budget.js'
import { Timer, type Timers } from '../runtime/timers.js'
import type { Holding, MemoryHolder } from '../runtime/transit-memory.js'
import type { Session } from '../session/session.js'
import type { IncomingAliases } from './aliases.js'
import { Inbox, type Span } from './inbox.js'
import type { OutboxContext } from './outbox.js'
import { PacketWriter } from './packet-writer.js'

const CONNECT_DEADLINE = 10_000
/** How often a login that expires is held against the wall clock, which may be set at any time. */
const EXPIRY_CHECK_MS = 60_000
/** Limits for packets other than PUBLISH, which cost far more time for each byte. */
const MAX_CONTROL_BYTES = 256 * 1024
const MAX_FILTER_LIST_BYTES = 1024 * 1024
/** A client that does not read this many bytes of replies is not read from either. */
const MAX_REPLY_BYTES = 1024 * 1024
/** Publishers wait while this much, or a quarter of `limits.memory`, is on its way to the disk. */
const MAX_PENDING_BYTES = 32 * 1024 * 1024
/** A longer read, such as a whole WebSocket message, is taken in pieces, so that the arena need not hold it. */
const MAX_READ_BYTES = 256 * 1024

const isPublish = (header: number): boolean => header >> 4 === PUBLISH
const frame = new Frame()
const span: Span = { bytes: NO_BYTES, start: 0, end: 0 }

export interface ConnectionContext extends OutboxContext {
  readonly config: Config
  readonly connections: { remove(connection: Connection, end: Ending): void }
  readonly dispatcher: { dispatch(connection: Connection, frame: Frame): void }
  readonly events: {
    readonly refused: Signal<[connection: Connection, ending: Ending]>
    readonly bytesSent: Signal<[connection: Connection, bytes: Buffer, start: number, end: number]>
    readonly bug: Signal<[error: unknown]>
  }
  readonly memory: MemoryBudget
  readonly router: { inBatch(reader: Connection, bytes: Buffer, start: number, end: number): number }
  readonly sessions: { detach(session: Session, connection: Connection, end: Ending): void }
  readonly timers: Timers
}

/** One client's connection: splits its bytes into packets, dispatches them in order, and ends only through `close`. */
export class Connection implements WireReader, MemoryHolder {
  readonly writer: PacketWriter
  /** Set once CONNECT is accepted. */
  session: Session | undefined = undefined
  origin: Origin = SYSTEM
  /** From CONNECT, even if it was refused. */
  clientId: string | undefined = undefined
  username: string | undefined = undefined
  cleanStart = true
  /** A 3.x client that is another broker's bridge. It gets no echoes, and retain flags as they were published. */
  bridgeMode = false
  /** In seconds; 0 for none. */
  keepalive = 0
  aliases: IncomingAliases | undefined = undefined
  /** On the monotonic clock: when `limits.rate` allows the next publish, not counting the burst allowance. */
  nextPublishAt = 0
  /** Where in the output the last refusal for want of a cluster lease ends. */
  cutOffRefusalEnd = 0
  ending: Ending | undefined = undefined
  /** On the wall clock. */
  readonly openedAt: number
  /** Read from the monotonic clock, not from the turn: the process may have been stopped since the turn began. */
  lastSeen: number
  private lastHeader = 0
  bytesReceived = 0
  /** Whether CONNECT was read far enough to answer it. */
  answerable = false
  private readonly inbox: Inbox
  private readonly timer = new Timer(() => this.checkTimeout())
  /** Bytes charged to `limits.state`. */
  private charged = 0
  /** The size of the packet that the last read ended in the middle of, if its header was whole. */
  private partialPacketSize = 0
  /** Packets are not being handled: see `suspend`. */
  private suspended = false
  /** The wire is not being read. */
  private paused = false
  /** Why the wire closed, if it did so while packets were still waiting to be handled. */
  private lostReason: string | undefined = undefined

  constructor(
    private readonly context: ConnectionContext,
    readonly wire: Wire,
    /** The name of the bridge, if this is the local end of one. */
    readonly bridge?: string,
  ) {
    this.writer = new PacketWriter(context, this)
    this.inbox = new Inbox(context.transit, context.turn.arena)
    this.openedAt = context.turn.wall
    this.lastSeen = context.turn.clock.monotonic()
    context.timers.set(this.timer, this.lastSeen + CONNECT_DEADLINE)
    this.charge(connectionCost(wire.peer))
  }

  get peer(): Peer {
    return this.wire.peer
  }

  /** Whether the client has gone and none of its packets is left to handle. */
  get gone(): boolean {
    return this.ending !== undefined || (this.lostReason !== undefined && this.inbox.length === 0)
  }

  /** The ending for a client that is banned. The local end of a bridge never is. */
  banBy(access: Access, now: number): Ending | undefined {
    const { clientId, origin, username, peer, bridge } = this
    const visitor = { clientId, username: origin.username ?? username, address: peer.address }
    const why = bridge === undefined ? access.banOn(visitor, now) : undefined
    return why === undefined ? undefined : ending('banned', why)
  }

  received(bytes: Buffer, length: number): void {
    const { inbox } = this
    for (let at = 0; this.ending === undefined; ) {
      // What follows a large packet would not fit in that packet's buffer.
      const size = Math.min(length - at, inbox.missingOfLargePacket || (this.suspended ? length : MAX_READ_BYTES))
      this.read(at === 0 ? bytes : bytes.subarray(at), size)
      at += size
      if (at === length) break
    }
    const { assembling } = this.wire
    if (assembling !== undefined && this.ending === undefined) {
      inbox.noteAssembling(assembling)
      // Such a transport also answers pings by itself.
      this.writer.recount()
    }
    this.context.transit.enforce()
  }

  drained(): void {
    this.writer.schedule()
  }

  closed(why: string): void {
    if (this.suspended && this.ending === undefined) this.lostReason = why
    // When thousands of connections drop at once, spread the work so that other clients are still served.
    else if (this.context.turn.long) this.context.turn.later(() => this.close(ending('connection-lost', why)))
    else this.close(ending('connection-lost', why))
  }

  sending(bytes: Buffer, start: number, end: number): void {
    const { bytesSent } = this.context.events
    if (bytesSent.heard) bytesSent.emit(this, bytes, start, end)
  }

  /** Called once the outbox has written all that it can. */
  flushed(): void {
    const { writer } = this
    if (writer.backlog === 0) writer.replyBytes = 0
    if (this.paused && !this.suspended && !writer.held && writer.replyBytes <= MAX_REPLY_BYTES) {
      this.paused = false
      this.wire.resume()
    }
    this.session?.deliveryQueue.scheduleDrain()
  }

  /** Stops handling packets until `waiting` has resolved and `next` has run with its result. */
  suspend<Result>(waiting: Promise<Result>, next: (result: Result) => void): void {
    const { turn } = this.context
    this.suspended = true
    waiting.then(
      (result) => turn.later(() => this.resumeWith(() => next(result))),
      (error: unknown) => turn.later(() => this.fail(error)),
    )
  }

  /** Counts memory against `limits.state`, until the connection ends or it is given back with a negative amount. */
  charge(bytes: number): void {
    if (this.ending !== undefined) return
    this.charged += bytes
    this.context.memory.connections.bytes += bytes
  }

  /** Starts the keepalive in place of the CONNECT deadline. */
  accepted(session: Session): void {
    this.session = session
    this.lastSeen = this.context.turn.clock.monotonic()
    this.checkTimeout()
  }

  close(end: Ending): void {
    if (this.ending !== undefined) return
    const { context, session } = this
    this.charge(-this.charged)
    this.ending = end
    this.inbox.clear()
    this.inbox.noteAssembling(0)
    context.timers.clear(this.timer)
    context.connections.remove(this, end)
    this.sendReason(end)
    this.writer.close()
    if (session === undefined) context.events.refused.emit(this, end)
    else context.sessions.detach(session, this, end)
    if (session?.ended && session.deliveryQueue.queued.memoryBytes > 0)
      context.transit.freeing.add(session.deliveryQueue.queued)
  }

  measure(): Record<'input' | 'output', Holding> {
    const output = this.writer.measure()
    if (this.ending === undefined) output.bytes += this.session?.deliveryQueue.queued.memoryBytes ?? 0
    const idleMs = this.paused ? 0 : Math.max(0, this.context.turn.now - this.lastSeen)
    return { input: { bytes: this.inbox.bytes, idleMs }, output }
  }

  pollClosing(): boolean {
    return this.writer.pollClosing()
  }

  /** Closes the connection to free memory. The client gets a DISCONNECT, unless its unread output is the main cause. */
  evict(why: string): void {
    const { input } = this.measure()
    this.close(ending('memory-limit', why))
    if (this.writer.measure().bytes > input.bytes) this.writer.abort(why)
  }

  private read(bytes: Buffer, length: number): void {
    const { context, inbox, writer } = this
    context.turn.flushIfDue()
    context.counters.bytesReceived += length
    this.bytesReceived += length
    this.lastSeen = context.turn.clock.monotonic()
    if (this.suspended || inbox.isIncompleteAfter(length)) {
      inbox.add(bytes, 0, length)
      if (this.suspended) this.pause()
      return
    }
    this.handle(inbox.join(bytes, length, span))
    if (writer.replyBytes > MAX_REPLY_BYTES && writer.backlog > 0) this.pause()
    else if (writer.held && context.journal.pendingBytes > Math.min(MAX_PENDING_BYTES, context.transit.limit / 4))
      this.pause()
  }

  private sendReason(end: Ending): void {
    const { writer } = this
    const { reason } = end
    if (reason === undefined || (end.code === 'store-failing' && writer.bytesSent === 0 && this.session)) return
    const returnCode = returnCodeOf(reason)
    if (this.session !== undefined) {
      // Only CONNACK has a code for a ban.
      const reasonCode = reason === Reason.banned ? Reason.administrativeAction : reason
      if (writer.v5) writer.controlWithReason({ cmd: 'disconnect', reasonCode }, publicWhy(end))
    } else if (this.answerable && (writer.v5 || returnCode !== undefined)) {
      const reasonCode = reason === Reason.shuttingDown ? Reason.serverUnavailable : reason
      writer.controlWithReason({ cmd: 'connack', sessionPresent: false, reasonCode, returnCode }, publicWhy(end))
    }
  }

  private handle({ bytes, start, end }: Span): void {
    const { router } = this.context
    let at = start
    this.partialPacketSize = 0
    try {
      while (at < end && this.ending === undefined && !this.suspended) {
        const from = at
        at = isPublish(bytes[at]) ? router.inBatch(this, bytes, at, end) : this.readPackets(bytes, at, end)
        if (at === from) break
      }
    } catch (error) {
      this.fail(error)
    }
    if (at < end && this.ending === undefined) this.inbox.keep(bytes, at, end, this.partialPacketSize)
  }

  /** Handles whole packets for as long as all of them, or none of them, are PUBLISH. Returns where it stopped. */
  readPackets(bytes: Buffer, start: number, end: number): number {
    const { turn, config, dispatcher } = this.context
    const publishes = isPublish(bytes[start])
    const alwaysAllowed = Math.min(MAX_CONTROL_BYTES, config.limits.packetSize)
    let at = start
    while (at < end && isPublish(bytes[at]) === publishes && this.ending === undefined && !this.suspended) {
      if (this.session === undefined && at + 1 < end) this.checkFirstBytes(bytes[at], bytes[at + 1])
      if (!frame.open(bytes, at, end)) break
      const size = frame.end - at
      if (size > alwaysAllowed) this.checkSize(size)
      if (frame.end > end) {
        this.partialPacketSize = size
        break
      }
      at = frame.end
      this.lastHeader = frame.header
      dispatcher.dispatch(this, frame)
      turn.spent += 1 + (size >> 6)
      if (turn.shouldYield(this) && !this.suspended) this.suspend(Promise.resolve(), () => {})
    }
    return at
  }

  private resumeWith(next: () => void): void {
    if (this.ending !== undefined) return
    this.suspended = false
    try {
      next()
    } catch (error) {
      this.fail(error)
    }
    if (this.suspended || this.ending !== undefined) return
    this.handle(this.inbox.join(NO_BYTES, 0, span))
    this.context.transit.enforce()
    if (this.lostReason !== undefined) this.closed(this.lostReason)
    else if (this.paused) this.writer.schedule()
  }

  private pause(): void {
    if (this.paused) return
    this.paused = true
    this.wire.pause()
  }

  private fail(error: unknown): void {
    if (error instanceof EndConnection) return this.close(error.ending)
    if (error instanceof ProtocolFault) return this.close(endingOf(error))
    this.context.events.bug.emit(error)
    this.close(ending('bug', `an error in hubctl: ${messageOf(error)}`))
  }

  /** [MQTT-3.1.0-1] */
  private checkFirstBytes(first: number, second: number): void {
    if (first >> 4 === CONNECT && first !== 0x16) return
    const foreign = foreignProtocol(first, second)
    if (foreign !== undefined)
      throw new EndConnection(foreign === UNEXPECTED_PROXY_HEADER ? 'proxy-header' : 'wrong-transport', foreign)
    throw new EndConnection('malformed-packet', `${PACKET_NAMES[first >> 4]}: the first packet must be a plain CONNECT`)
  }

  /** Throws if the packet in `frame` is over its size limit. */
  private checkSize(size: number): void {
    const type = frame.header >> 4
    const { packetSize } = this.context.config.limits
    const forType = type === SUBSCRIBE || type === UNSUBSCRIBE ? MAX_FILTER_LIST_BYTES : MAX_CONTROL_BYTES
    const configured = this.session !== undefined && (type === PUBLISH || packetSize <= forType)
    const limit = configured ? packetSize : forType
    if (size <= limit) return
    const source = configured ? '(message.length.max)' : this.session ? 'for such a packet' : 'before login'
    const why = `its ${PACKET_NAMES[type]} of ${size} bytes is over the limit of ${limit} ${source}`
    throw new EndConnection('oversize-packet', why)
  }

  /** [MQTT-3.1.2-22] */
  private checkTimeout(): void {
    const { turn, timers } = this.context
    if (this.session === undefined) {
      // A login that takes long is our delay, not the client's.
      if (this.suspended && this.clientId !== undefined) timers.set(this.timer, turn.now + CONNECT_DEADLINE)
      else this.close(ending('connect-timeout', `no whole CONNECT came within ${CONNECT_DEADLINE / 1000} s`))
      return
    }
    const { expiresAt } = this.session.identity
    if (expiresAt !== undefined && expiresAt <= turn.wall)
      return this.close(ending('login-expired', `its login expired at ${isoTime(expiresAt)}`))
    const expiryCheck =
      expiresAt === undefined ? Number.POSITIVE_INFINITY : turn.now + Math.min(expiresAt - turn.wall, EXPIRY_CHECK_MS)
    if (this.keepalive === 0)
      return expiresAt === undefined ? timers.clear(this.timer) : void timers.set(this.timer, expiryCheck)
    const unread = this.wire.yielding || (this.paused && this.writer.replyBytes <= MAX_REPLY_BYTES)
    if (unread) this.lastSeen = turn.clock.monotonic()
    const deadline = this.lastSeen + 1500 * this.keepalive
    if (deadline > turn.now) return void timers.set(this.timer, Math.min(deadline, expiryCheck))
    const silence = ((turn.now - this.lastSeen) / 1000).toFixed(1)
    const last = PACKET_NAMES[this.lastHeader >> 4]
    this.close(
      ending('keepalive-timeout', `silent for ${silence} s after a ${last}, with a keepalive of ${this.keepalive} s`),
    )
  }
}
