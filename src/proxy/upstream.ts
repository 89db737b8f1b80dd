import { isIP, isIPv6, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { Peer } from '../auth/access.js'
import { dial, dialTcp } from '../client/dial.js'
import type { Target } from '../client/target.js'
import { parseListener } from '../config/formats/urls.js'
import { writeBorrowed } from '../transport/tcp-wire.js'

/** A buffer for each read would cost as much as the rest of the proxy's work. */
const readBuffer = Buffer.allocUnsafeSlow(256 * 1024)

/** One connection to the broker. The bytes of its `data` events, and those given to `write`, are not kept. */
export interface Upstream {
  stream: Duplex
  /** Returns false if the sender should wait for `drain`. */
  write(chunk: Buffer): boolean
}

/** Version 1 of HAProxy's PROXY protocol, which every broker that reads the protocol takes. */
function proxyHeaderOf({ address, port, listener }: Peer): string {
  const family = isIP(address)
  const own = parseListener(listener)
  const host = isIP(own.host) === family ? own.host : isIPv6(address) ? '::' : '0.0.0.0'
  return `PROXY TCP${family} ${address.split('%')[0]} ${host} ${port} ${own.port}\r\n`
}

/** Connects to the broker for one client. `peer` is given if the broker is to be told its address. */
export async function dialUpstream(target: Target, peer: Peer | undefined, signal: AbortSignal): Promise<Upstream> {
  if (target.transport === 'tcp') {
    const callback = (length: number): boolean => socket.emit('data', readBuffer.subarray(0, length)) || true
    const socket = dialTcp(target, { buffer: readBuffer, callback })
    if (peer !== undefined) socket.write(proxyHeaderOf(peer))
    return { stream: socket, write: (chunk) => writeBorrowed(socket, chunk) }
  }
  const stream = await dial(target, peer && (await sendHeader(target, peer, signal)))
  return { stream, write: (chunk) => stream.write(Buffer.from(chunk)) }
}

/** The header comes before any TLS or WebSocket handshake. */
function sendHeader(target: Target, peer: Peer, signal: AbortSignal): Promise<Socket> {
  const socket = dialTcp(target)
  const abort = (): unknown => socket.destroy(signal.reason)
  signal.addEventListener('abort', abort)
  return new Promise((resolve, reject) => {
    socket.on('error', reject).write(proxyHeaderOf(peer), (error) => {
      signal.removeEventListener('abort', abort)
      if (!error) resolve(socket)
    })
  })
}
