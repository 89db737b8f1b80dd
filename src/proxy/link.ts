import type { Wire, WireReader } from '../broker/ports/wire.js'
import { CLOSED_BY_BROKER, explainConnectionError } from '../client/dial.js'
import type { Upstream } from './upstream.js'

/** After a client has left, the broker has this long to read its last bytes and close. */
const LINGER_MS = 30_000

/** `in` is from the client to the broker. */
export type Direction = 'in' | 'out'

export interface LinkEnd {
  /** `network`: the connection to the broker could not be made, or broke. `fault`: an injected one. */
  by: 'client' | 'broker' | 'network' | 'fault' | 'proxy'
  why: string
}

/** Sees the bytes as the broker does: what it is sent, and what it sends. They are valid only during the call. */
export interface Tap {
  bytes(direction: Direction, chunk: Buffer): void
  /** Called once, for whichever side ends first. Bytes may still follow. */
  ended(end: LinkEnd): void
}

/** One direction of a link. */
export interface Outlet {
  /** The bytes are not used after the call. */
  write(chunk: Buffer): void
  end(end: LinkEnd): void
}

/** Stands between the two sides of a link, and passes on to `link.outlets` what it lets through. */
export type Interceptor = Record<Direction, Outlet> & { stop(): void }

/** One client's connection, and its own connection to the broker. Bytes, back-pressure and closes pass both ways. */
export class Link implements WireReader {
  readonly outlets: Record<Direction, Outlet> = {
    in: { write: (chunk) => this.toBroker(chunk), end: (end) => this.endBroker(end) },
    out: { write: (chunk) => this.toClient(chunk), end: (end) => this.endClient(end) },
  }
  interceptor: Interceptor | undefined = undefined
  /** Since when the receiver of that direction has left bytes untaken, on the monotonic clock. */
  readonly blockedSince: Record<Direction, number | undefined> = { in: undefined, out: undefined }
  private upstream: Upstream | undefined = undefined
  /** What the client sent before there was a stream to write it to. */
  private early: Buffer[] = []
  private dialling: AbortController | undefined = undefined
  private readonly held: Record<Direction, boolean> = { in: false, out: false }
  private brokerSpoke = false
  private hasEnded = false
  private clientGone = false
  private brokerGone = false
  private linger: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly wire: Wire,
    private readonly tap: Tap,
    private readonly onClosed: () => void,
  ) {}

  async open(dial: (signal: AbortSignal) => Promise<Upstream>): Promise<void> {
    this.dialling = new AbortController()
    try {
      const upstream = await dial(this.dialling.signal)
      this.dialling = undefined
      upstream.stream.on('error', (error) => this.brokerEnded(error))
      if (this.brokerGone) return void upstream.stream.destroy()
      this.attach(upstream)
    } catch (error) {
      this.brokerEnded(error)
    }
  }

  received(bytes: Buffer, length: number): void {
    if (length > 0) this.next('in').write(bytes.subarray(0, length))
  }

  drained(): void {
    this.setBlocked('out', false)
  }

  closed(why: string): void {
    this.next('in').end({ by: 'client', why })
  }

  /** Stops or resumes reading from the sender of that direction. */
  hold(direction: Direction, held: boolean): void {
    this.held[direction] = held
    this.updateReading(direction)
  }

  /** Whether the broker has neither sent nor taken any bytes, though there are some for it. */
  get connecting(): boolean {
    return !this.brokerSpoke && (this.upstream === undefined || this.upstream.stream.writableLength > 0)
  }

  /** Whether bytes from the broker may be waiting unread. */
  get congested(): boolean {
    return this.held.out || this.blockedSince.out !== undefined
  }

  /** Closes both sides, each after the bytes that it was already given. */
  cut(end: LinkEnd): void {
    this.interceptor?.stop()
    this.endBroker(end)
    this.wire.close()
  }

  destroy(end: LinkEnd): void {
    this.interceptor?.stop()
    this.endClient(end)
  }

  private next(direction: Direction): Outlet {
    return (this.interceptor ?? this.outlets)[direction]
  }

  private attach(upstream: Upstream): void {
    const { stream } = upstream
    this.upstream = upstream
    stream.on('data', (chunk: Buffer) => {
      this.brokerSpoke = true
      // The client should not wait for the tap, but a fault's line must follow that of its packet.
      if (this.interceptor === undefined) this.toClient(chunk)
      this.tap.bytes('out', chunk)
      this.interceptor?.out.write(chunk)
    })
    stream.on('drain', () => this.setBlocked('in', false))
    stream.on('end', () => this.brokerEnded()).on('close', () => this.brokerEnded())
    for (const chunk of this.early.splice(0)) upstream.write(chunk)
    this.setBlocked('in', stream.writableNeedDrain)
    if (this.clientGone) stream.end()
  }

  private toBroker(chunk: Buffer): void {
    const { upstream } = this
    if (this.clientGone || this.brokerGone) return
    if (upstream === undefined) this.early.push(Buffer.from(chunk))
    if (!upstream?.write(chunk)) this.setBlocked('in', true)
    this.tap.bytes('in', chunk)
  }

  private toClient(chunk: Buffer): void {
    this.wire.write(chunk, 0, chunk.length, false)
    if (this.wire.buffered > 0) this.setBlocked('out', true)
  }

  private setBlocked(direction: Direction, blocked: boolean): void {
    if (blocked === (this.blockedSince[direction] !== undefined)) return
    this.blockedSince[direction] = blocked ? performance.now() : undefined
    this.updateReading(direction)
  }

  private updateReading(direction: Direction): void {
    const sender = direction === 'in' ? this.wire : this.upstream?.stream
    if (this.held[direction] || this.blockedSince[direction] !== undefined) sender?.pause()
    else sender?.resume()
  }

  private brokerEnded(error?: unknown): void {
    const why = error === undefined ? CLOSED_BY_BROKER : explainConnectionError(error)
    this.next('out').end({ by: why === CLOSED_BY_BROKER ? 'broker' : 'network', why })
  }

  /** The client may only have half-closed, so what the broker still sends is passed on. */
  private endBroker(end: LinkEnd): void {
    if (this.clientGone || this.brokerGone) return
    this.clientGone = true
    this.report(end)
    this.upstream?.stream.end()
    // A wire that has ended reports no more draining, so a blocked link would never see the broker's close.
    const wait = this.blockedSince.out === undefined ? LINGER_MS : LINGER_MS / 10
    this.linger = setTimeout(() => this.destroy(end), wait).unref()
  }

  private endClient(end: LinkEnd): void {
    if (this.brokerGone) return
    this.brokerGone = true
    this.dialling?.abort()
    this.report(end)
    clearTimeout(this.linger)
    this.upstream?.stream.destroy()
    this.wire.close()
    this.onClosed()
  }

  private report(end: LinkEnd): void {
    if (!this.hasEnded) this.tap.ended(end)
    this.hasEnded = true
  }
}
