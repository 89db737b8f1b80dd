import { connect, isIP, type OnReadOpts, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { ConnectionOptions } from 'node:tls'
import { readPem } from '../config/formats/pem.js'
import { systemCause } from '../config/formats/text-file.js'
import { DUAL_STACK } from '../transport/dual-stack.js'
import { codeOf, explainSocketError } from '../transport/fault.js'
import type { Target } from './target.js'

export const dialTcp = ({ host, port }: Target, onread?: OnReadOpts): Socket =>
  connect({ host, port, noDelay: true, onread, ...DUAL_STACK })

/**
 * Opens a byte stream to the broker, over the TCP connection `socket` if one is given. It may be written to immediately;
 * a failure to connect is its `error` event.
 */
export async function dial(target: Target, socket?: Socket): Promise<Duplex> {
  const { transport, host, port, url } = target
  if (transport === 'tcp') return socket ?? dialTcp(target)
  if (transport === 'tls') {
    const tls = await import('node:tls')
    const servername = isIP(host) ? undefined : host
    return tls.connect({ host, port, socket, servername, ...DUAL_STACK, ...tlsOptionsOf(target) }).setNoDelay()
  }
  const { WebSocket, createWebSocketStream } = await import('ws')
  const options = {
    perMessageDeflate: false,
    maxPayload: target.maxMessageBytes ?? 0,
    ...DUAL_STACK,
    ...tlsOptionsOf(target),
    // With wss://, `ws` hands its options to `tls.connect`.
    ...(socket && (transport === 'wss' ? { socket } : { createConnection: () => socket })),
  }
  const webSocket = new WebSocket(url, target.version === 3 ? 'mqttv3.1' : 'mqtt', options)
  // By itself, the stream ends only its readable side when the socket closes.
  const stream = createWebSocketStream(webSocket)
  return stream.on('end', () => stream.destroy())
}

export function tlsOptionsOf({
  certificate = {},
  alpn,
}: Target): Pick<ConnectionOptions, 'ca' | 'cert' | 'key' | 'ALPNProtocols'> {
  const [ca, cert, key] = [certificate.ca, certificate.cert, certificate.key].map((file) => file && readPem(file))
  return { ca, cert, key, ALPNProtocols: alpn === undefined ? undefined : [alpn] }
}

export const CLOSED_BY_BROKER = 'the broker closed the connection'
export const NOTHING_LISTENS = 'nothing listens there (connection refused)'
export const UNTRUSTED = "the broker's certificate is not signed by a trusted CA: give its CA"

const CAUSES: [code: RegExp, why: string][] = [
  [/^ECONNREFUSED$/, NOTHING_LISTENS],
  [/^(ENOTFOUND|EAI_AGAIN)$/, 'the host name does not resolve'],
  [/^(ECONNRESET|EPIPE)$/, CLOSED_BY_BROKER],
  [/^(EHOSTUNREACH|ENETUNREACH|ETIMEDOUT)$/, 'the host cannot be reached'],
  [/SELF_SIGNED|^UNABLE_TO_(VERIFY|GET_ISSUER)/, UNTRUSTED],
  [/^CERT_HAS_EXPIRED$/, "the broker's certificate has expired"],
  [/ALTNAME_INVALID$/, "the broker's certificate does not list that host name"],
  [/WRONG_VERSION_NUMBER$|PACKET_LENGTH_TOO_LONG$/, 'that port does not speak TLS'],
  [/ALERT_CERTIFICATE_REQUIRED$/, 'the broker asks for a client certificate'],
  [/NO_APPLICATION_PROTOCOL$/, 'the broker does not take that ALPN name'],
  [/^WS_ERR_UNSUPPORTED_.*_LENGTH$/, 'the broker sent a WebSocket message far larger than message.length.max'],
]

export function explainConnectionError(error: unknown): string {
  const known = CAUSES.find(([code]) => code.test(codeOf(error)))
  return known?.[1] ?? ((error as NodeJS.ErrnoException).errno ? systemCause(error) : explainSocketError(error))
}
