import { Duplex } from 'node:stream'
import type { PeerLink } from '../forwarding/peer-link.js'
import type { CallArgs } from '../forwarding/protocol.js'
import type { ClusterClock } from '../platform/clock.js'

/** One end of a byte stream between two nodes. A write is done when the other end has room for it. */
class Tunnel extends Duplex {
  private resumeSender: (() => void) | undefined = undefined

  constructor(
    private readonly link: PeerLink,
    private readonly id: string,
  ) {
    super({ allowHalfOpen: false, highWaterMark: 256 * 1024 })
    const forget = link.whenClosed(() => this.destroy(new Error(`node ${link.peer.name} is gone`)))
    this.once('close', forget)
  }

  receive(bytes: Buffer, end: boolean): Promise<void> | undefined {
    if (this.push(end ? null : bytes) || end) return undefined
    return new Promise((resolve) => {
      this.resumeSender = resolve
    })
  }

  override _read(): void {
    this.resumeSender?.()
  }

  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk))
    this.link.call('tunnel', { id: this.id }, bytes).then(() => done(), done)
  }

  override _final(done: () => void): void {
    this.sendEnd()
    done()
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.resumeSender?.()
    this.sendEnd()
    done(error)
  }

  private sendEnd(): void {
    this.link.call('tunnel', { id: this.id, step: 'end' }).catch(() => {})
  }
}

/** Connections to other nodes' control APIs, so that one command can ask the whole cluster. */
export class Tunnels {
  private readonly open = new Map<string, Tunnel>()

  /** `accept` passes an incoming connection to this node's control API. */
  constructor(
    private readonly clock: ClusterClock,
    private readonly accept: (tunnel: Duplex) => void,
  ) {}

  connect(link: PeerLink): Duplex {
    const id = this.clock.uuid()
    link.call('tunnel', { id, step: 'open' }).catch(() => {})
    return this.add(link, id)
  }

  async receive({ id, step }: CallArgs<'tunnel'>, link: PeerLink, bytes: Buffer): Promise<object> {
    if (step === 'open') this.accept(this.add(link, id))
    else if (step === 'end') this.open.get(id)?.receive(bytes, true)
    else if (this.open.has(id)) await this.open.get(id)?.receive(bytes, false)
    else throw new Error('the connection is closed')
    if (step === 'end') this.open.delete(id)
    return {}
  }

  private add(link: PeerLink, id: string): Tunnel {
    const tunnel = new Tunnel(link, id)
    this.open.set(id, tunnel)
    return tunnel.on('error', () => {}).once('close', () => this.open.delete(id))
  }
}
