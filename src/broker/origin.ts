/** `route` is a route's copy of the named client's message; `system` is the broker's own `$SYS`. */
export type OriginKind = 'client' | 'will' | 'route' | 'bridge' | 'api' | 'plugin' | 'system'

/** Who published a message. One object serves all messages of a connection. */
export class Origin {
  /** How many topics it has brought into the table of recent topics, and when it may bring the next. */
  topicsListed = 0
  nextListingAt = Number.NEGATIVE_INFINITY
  private view: DataView | undefined = undefined
  private length = 0
  private copier: Origin | undefined = undefined

  constructor(
    readonly kind: OriginKind,
    /** For a plugin or a bridge, its name. */
    readonly clientId: string,
    readonly username?: string,
    readonly address?: string,
  ) {}

  static decode(bytes: Buffer, start: number, end: number): Origin {
    const [kind, clientId, username, address] = bytes.toString('utf8', start, end).split('\0')
    return new Origin(kind as OriginKind, clientId, username || undefined, address || undefined)
  }

  /** No name may hold U+0000, so that can part them. */
  get encoded(): DataView {
    return this.view ?? this.encode()
  }

  get encodedLength(): number {
    if (this.view === undefined) this.encode()
    return this.length
  }

  /** Whether those bytes are this origin, encoded. */
  isAt(view: DataView, start: number, end: number): boolean {
    const { encoded, length } = this
    if (length !== end - start) return false
    let differences = encoded.getInt32(length - 4) ^ view.getInt32(end - 4)
    for (let at = 0; at < length - 4; at += 4) differences |= encoded.getInt32(at) ^ view.getInt32(start + at)
    return differences === 0
  }

  /** Whether it can be told no, and publish again later. */
  get canRetry(): boolean {
    return this.kind !== 'will' && this.kind !== 'system'
  }

  get viaRoute(): Origin {
    this.copier ??= this.kind === 'route' ? this : this.as('route')
    return this.copier
  }

  as(kind: OriginKind): Origin {
    return new Origin(kind, this.clientId, this.username, this.address)
  }

  private encode(): DataView {
    const bytes = Buffer.from([this.kind, this.clientId, this.username, this.address].join('\0'))
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
    this.length = bytes.length
    return this.view
  }

  toJSON(): { kind: OriginKind; clientId: string; username?: string; address?: string } {
    return { kind: this.kind, clientId: this.clientId, username: this.username, address: this.address }
  }
}

export const SYSTEM = new Origin('system', '$SYS')
