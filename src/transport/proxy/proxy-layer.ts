import type { Layer } from '../handshake.js'
import { type IsProxy, setForwarded } from './forwarded.js'
import { readProxyHeader } from './proxy-header.js'

const NO_HEADER =
  "it is in the listener's proxies, but sent no PROXY header: turn on send-proxy in HAProxy, or proxy_protocol in nginx"

/**
 * Reads the PROXY header of a listed proxy, and passes other connections straight to `next`. The header is `optional`
 * on WebSocket, where a proxy may use X-Forwarded-For instead.
 */
export function proxyLayer(isProxy: IsProxy, optional: boolean, next: Layer): Layer {
  return (socket, handshake) => {
    if (!isProxy(handshake.peer.address)) return next(socket, handshake)
    handshake.awaiting = 'its first packet'
    const chunks: Buffer[] = []
    let missing = 1
    const onData = (chunk: Buffer): void => {
      chunks.push(chunk)
      missing -= chunk.length
      if (missing > 0) return
      const bytes = Buffer.concat(chunks)
      const header = readProxyHeader(bytes)
      if (header === 'malformed') return handshake.fail('proxy-header', 'its PROXY header is malformed')
      if (header === 'absent') return optional ? passOn(bytes) : handshake.fail('proxy-header', NO_HEADER)
      // A health check closes after its header. Waiting for one more byte keeps it out of the log.
      missing = ('needed' in header ? header.needed : header.length + 1) - bytes.length
      if ('needed' in header) return
      setForwarded(handshake.peer, header.client)
      if (missing <= 0) passOn(bytes.subarray(header.length))
    }
    const passOn = (rest: Buffer): void => {
      socket.off('data', onData).pause().unshift(rest)
      next(socket, handshake)
      socket.resume()
    }
    socket.on('data', onData)
  }
}
