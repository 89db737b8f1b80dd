import type { Socket } from 'node:net'
import type { Peer } from '../auth/access.js'
import { BaseWire, keep } from './base-wire.js'
import type { Connections } from './connections.js'
import type { Layer } from './handshake.js'

/** MQTT directly on a TLS or Unix socket. */
export const mqttLayer: Layer = (socket, handshake) =>
  handshake.complete((peer, connections) => new SocketWire(socket, peer, connections))

class SocketWire extends BaseWire {
  private readonly onWritten = this.afterWrite.bind(this)

  constructor(
    private readonly socket: Socket,
    peer: Peer,
    connections: Connections,
  ) {
    super(peer, connections)
    this.watchSocket(socket)
    socket.on('data', (bytes) => {
      this.receive(bytes, bytes.length)
      this.countRead(bytes.length)
    })
  }

  get buffered(): number {
    return this.socket.writableLength
  }

  write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    if (!this.closing && this.socket.writable) this.socket.write(keep(bytes, start, end, lasting), this.onWritten)
  }

  protected setReading(reading: boolean): void {
    if (reading) this.socket.resume()
    else this.socket.pause()
  }

  protected finish(): void {
    this.socket.end()
  }

  protected destroy(): void {
    this.socket.destroy()
  }
}
