import { isIP, isIPv6 } from 'node:net'
import type { Duplex } from 'node:stream'
import type { Peer } from '../auth/access.js'
import { dial, dialTcp } from '../client/dial.js'
import type { Target } from '../client/target.js'
import { parseListener } from '../config/formats/urls.js'

/** Version 1 of HAProxy's PROXY protocol, which every broker that reads the protocol takes. */
export function proxyHeaderOf({ address, port, listener }: Peer): string {
  const family = isIP(address)
  const own = parseListener(listener)
  const host = isIP(own.host) === family ? own.host : isIPv6(address) ? '::' : '0.0.0.0'
  return `PROXY TCP${family} ${address.split('%')[0]} ${host} ${port} ${own.port}\r\n`
}

/** The header comes before any TLS or WebSocket handshake. */
export async function dialWithHeader(target: Target, peer: Peer, signal: AbortSignal): Promise<Duplex> {
  const socket = dialTcp(target)
  signal.addEventListener('abort', () => socket.destroy(signal.reason))
  await new Promise<void>((resolve, reject) => {
    socket.on('error', reject).write(proxyHeaderOf(peer), (error) => error ?? resolve())
  })
  return dial(target, socket)
}
