/** `route` is a route's copy of the named client's message; `system` is the broker's own `$SYS`. */
export type OriginKind = 'client' | 'will' | 'route' | 'bridge' | 'api' | 'plugin' | 'system'

/** As long as the history keeps a name. */
const BRIEF_NAME = 512

/** Copies through a buffer, because a substring keeps the whole string in memory. */
const shorten = (name: string): string =>
  name.length > BRIEF_NAME ? `${Buffer.from(name.slice(0, BRIEF_NAME - 1))}…` : name

/** Who published a message. One object serves all messages of a connection. */
export class Origin {
  /** How many topics this publisher has added to `RecentTopics`, and when it may add the next. */
  topicsListed = 0
  nextListingAt = Number.NEGATIVE_INFINITY
  /** The encoded origin as 32-bit words; the last may overlap the one before. A small Buffer would keep a whole pool alive. */
  private words: number[] | undefined = undefined
  private length = 0
  private routeOrigin: Origin | undefined = undefined
  /** This origin with very long names shortened, for keeping after its connection has ended. */
  readonly brief: Origin

  constructor(
    readonly kind: OriginKind,
    /** For a plugin or a bridge, its name. */
    readonly clientId: string,
    readonly username?: string,
    readonly address?: string,
  ) {
    const long = clientId.length > BRIEF_NAME || (username?.length ?? 0) > BRIEF_NAME
    this.brief = long ? new Origin(kind, shorten(clientId), username && shorten(username), address) : this
  }

  static decode(bytes: Buffer, start: number, end: number): Origin {
    const [kind, clientId, username, address] = bytes.toString('utf8', start, end).split('\0')
    return new Origin(kind as OriginKind, clientId, username || undefined, address || undefined).encodedAs(
      bytes,
      start,
      end,
    )
  }

  get encodedLength(): number {
    if (this.words === undefined) this.encode()
    return this.length
  }

  writeTo(view: DataView, start: number): void {
    const words = this.words ?? this.encode()
    for (let index = 0; index < words.length; index++) {
      view.setInt32(start + Math.min(4 * index, this.length - 4), words[index], true)
    }
  }

  /** Whether those bytes are this origin, encoded. */
  isAt(view: DataView, start: number, end: number): boolean {
    const words = this.words ?? this.encode()
    if (this.length !== end - start) return false
    for (let index = 0; index < words.length; index++) {
      if (view.getInt32(Math.min(start + 4 * index, end - 4), true) !== words[index]) return false
    }
    return true
  }

  /** Whether the publisher can be refused and publish again later. */
  get canRetry(): boolean {
    return this.kind !== 'will' && this.kind !== 'system'
  }

  get viaRoute(): Origin {
    this.routeOrigin ??= this.kind === 'route' ? this : this.as('route')
    return this.routeOrigin
  }

  as(kind: OriginKind): Origin {
    return new Origin(kind, this.clientId, this.username, this.address)
  }

  toJSON(): { kind: OriginKind; clientId: string; username?: string; address?: string } {
    return { kind: this.kind, clientId: this.clientId, username: this.username, address: this.address }
  }

  /** MQTT forbids U+0000 in names, so it can separate them. */
  private encode(): number[] {
    const bytes = Buffer.from([this.kind, this.clientId, this.username, this.address].join('\0'))
    return this.encodedAs(bytes, 0, bytes.length).words as number[]
  }

  private encodedAs(bytes: Buffer, start: number, end: number): this {
    this.length = end - start
    this.words = []
    for (let at = start; at < end; at += 4) this.words.push(bytes.readInt32LE(Math.min(at, end - 4)))
    return this
  }
}

export const SYSTEM = new Origin('system', '$SYS')
