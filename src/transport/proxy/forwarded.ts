import type { IncomingHttpHeaders } from 'node:http'
import type { Peer } from '../../auth/access.js'
import { isLoopback } from '../../auth/addresses.js'
import { type ClientAddress, canonicalAddress } from './proxy-header.js'

/** Headers by which a request says that it was forwarded. */
const FORWARDING_HEADERS = ['x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto', 'x-real-ip', 'forwarded', 'via']

/** Whether an address is in the listener's `proxies`. */
export type IsProxy = (address: string) => boolean

/** Makes the peer the client behind a proxy. With no `client`, the proxy's address stays, and proves nothing. */
export function setForwarded(peer: Peer, client: ClientAddress | undefined): void {
  Object.assign(peer, client)
  peer.loopback &&= client !== undefined && isLoopback(client.address)
  peer.hiddenByProxy = client === undefined
}

/** Applies the forwarding headers of a WebSocket request. */
export function applyForwardedFor(peer: Peer, headers: IncomingHttpHeaders, isProxy: IsProxy): void {
  const namedByProxyHeader = peer.hiddenByProxy === false
  const forwarded = FORWARDING_HEADERS.some((name) => name in headers)
  if (!forwarded && (namedByProxyHeader || !isProxy(peer.address))) return
  // Each proxy appends the address that it saw. Whatever comes before the last unlisted one, the client may have made up.
  const hops = String(headers['x-forwarded-for'] ?? '').split(',')
  let client: ClientAddress | undefined
  while (hops.length > 0 && isProxy((client ?? peer).address)) {
    client = readHop(hops.pop() ?? '')
    if (client === undefined) break
  }
  setForwarded(peer, client)
}

/** Some proxies add the port, as in `10.0.0.1:5000` or `[fd00::1]:5000`. */
function readHop(hop: string): ClientAddress | undefined {
  const [, v6, v4, port = '0'] = /^(?:\[(.*)\]|([\d.]+))(?::(\d{1,5}))?$/.exec(hop.trim()) ?? []
  const address = canonicalAddress(v6 ?? v4 ?? hop.trim())
  return address === undefined ? undefined : { address, port: Number(port) }
}
