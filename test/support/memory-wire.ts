import { EventEmitter } from 'node:events'
import { connectPacket, RawClient } from './raw-client.js'

/** A wire with no kernel buffer: each `send` is one read, and a stalled client reads nothing at all. */
class MemoryWire extends EventEmitter {
  readonly peer = { address: '127.0.0.1', port: 1, listener: 'memory', loopback: true }
  reader
  written = 0
  buffered = 0
  paused = false
  private stalled = false
  private closing = false
  private readonly waiting = []

  write(bytes, start, end, lasting) {
    const view = bytes.subarray(start, end)
    this.written += view.length
    this.waiting.push(lasting ? view : Buffer.from(view))
    if (this.stalled) this.buffered += view.length
    else this.pass()
  }

  pause() {
    this.paused = true
  }

  resume() {
    this.paused = false
  }

  close() {
    this.closing = true
    if (!this.stalled) this.pass()
  }

  abort(why) {
    this.waiting.length = this.buffered = 0
    this.emit('close')
    this.reader.closed(why)
  }

  stall() {
    this.stalled = true
  }

  unstall() {
    this.stalled = false
    this.buffered = 0
    this.pass()
    this.reader.drained()
  }

  private pass() {
    for (const bytes of this.waiting.splice(0)) this.emit('data', Buffer.from(bytes))
    if (this.closing) this.emit('close')
  }
}

/** A RawClient on an in-memory wire, which is its `wire` property. */
export function openInMemory(broker, version = 5) {
  const wire = new MemoryWire()
  wire.reader = broker.accept(wire)
  const socket = {
    on: (event, listener) => wire.on(event, listener),
    write: (bytes) => wire.reader.received(bytes, bytes.length),
    end: () => wire.reader.closed('closed by the client'),
  }
  return Object.assign(new RawClient(socket, version), { wire })
}

export async function connectInMemory(broker, options = {}) {
  const packet = connectPacket(options)
  const client = openInMemory(broker, packet.protocolVersion)
  client.clientId = packet.clientId
  client.send(packet)
  client.connack = await client.next('connack')
  return client
}
