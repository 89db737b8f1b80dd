import type { AcceptPriority } from './accept-priority.js'

/** A wire, or a socket still in its handshake. */
export interface OpenConnection {
  /** Whether the connection is only waiting for the client to read its last bytes. */
  readonly closing: boolean
  abort(why: string): void
}

/** The connections of one listener. Each adds itself, and removes itself when its socket has closed. */
export class Connections {
  private readonly open = new Set<OpenConnection>()
  private onEmpty?: () => void

  constructor(readonly acceptPriority: AcceptPriority) {}

  get size(): number {
    return this.open.size
  }

  add(connection: OpenConnection): void {
    this.open.add(connection)
  }

  remove(connection: OpenConnection): void {
    this.open.delete(connection)
    if (this.open.size === 0) this.onEmpty?.()
  }

  abortAll(why: string): void {
    for (const connection of this.open) connection.abort(why)
  }

  /** Like `abortAll`, but connections that are already closing get `graceMs` to deliver their last packet. */
  async end(why: string, graceMs: number): Promise<void> {
    for (const connection of this.open) if (!connection.closing) connection.abort(why)
    if (this.open.size === 0) return
    const timer = setTimeout(() => this.abortAll(why), graceMs)
    const previous = this.onEmpty
    await new Promise<void>((resolve) => {
      this.onEmpty = resolve
    })
    clearTimeout(timer)
    previous?.()
  }
}
