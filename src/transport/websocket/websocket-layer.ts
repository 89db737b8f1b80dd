import { createServer, type IncomingMessage, STATUS_CODES } from 'node:http'
import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { WebSocketServer } from 'ws'
import { plainAddress } from '../../auth/addresses.js'
import { startsProxyHeader, UNEXPECTED_PROXY_HEADER } from '../../mqtt/foreign.js'
import { codeOf, type TransportFault } from '../fault.js'
import { FIRST_BYTE, type Handshake, type Layer } from '../handshake.js'
import { applyForwardedFor, type IsProxy } from '../proxy/forwarded.js'
import { isForeignOrigin } from './origin.js'
import { WebSocketWire } from './websocket-wire.js'

/** In order of preference. `mqttv3.1` is what older clients ask for. */
const SUBPROTOCOLS = ['mqtt', 'mqttv3.1']
/** A WebSocket message may hold several packets, so it may exceed the packet size limit by this much. */
export const MESSAGE_SLACK = 1024 * 1024

export interface WebSocketSettings {
  origins: string[]
  packetSize: number
}

/** Accepts the WebSocket upgrade on every path. `settings` is called for each connection. */
export function webSocketLayer(settings: () => WebSocketSettings, isProxy: IsProxy): Layer {
  const handshakes = new WeakMap<Duplex, Handshake>()
  const http = createServer({ requireHostHeader: false })
  const upgrader = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    // The wire answers pings itself, so that it knows when its pongs have been written.
    autoPong: false,
    perMessageDeflate: false,
    handleProtocols: (offered) => SUBPROTOCOLS.find((name) => offered.has(name)) ?? false,
  })

  function refuse(socket: Duplex, status: number, code: TransportFault['code'], why: string): void {
    handshakes.get(socket)?.refuse(code, why)
    if (socket.writable) socket.end(refusal(status, why))
    socket.resume()
  }

  http.on('request', ({ socket }) => {
    refuse(socket, 426, 'wrong-transport', 'a plain HTTP request, but this port speaks MQTT over WebSocket')
  })
  http.on('clientError', (error: Error & { rawPacket?: Buffer }, socket) => {
    const handshake = handshakes.get(socket)
    if (!codeOf(error).startsWith('HPE_')) return handshake?.abort()
    const [first = 0, second = 0] = error.rawPacket ?? []
    if (startsProxyHeader(first, second)) return handshake?.fail('proxy-header', UNEXPECTED_PROXY_HEADER)
    const mistake = explainFirstByte(first, 'encrypted' in socket)
    if (mistake) handshake?.fail('wrong-transport', mistake)
    else refuse(socket, 400, 'handshake', `not a WebSocket request: ${error.message}`)
  })
  upgrader.on('wsClientError', (error, socket) => {
    refuse(socket, 400, 'handshake', `not a valid WebSocket request: ${error.message}`)
  })
  http.on('upgrade', (request, socket: Socket, head) => {
    const handshake = handshakes.get(socket)
    if (handshake === undefined) return
    if (!offersMqtt(request)) {
      refuse(socket, 400, 'handshake', 'the client must ask for the WebSocket subprotocol "mqtt"')
      return
    }
    const { origins, packetSize } = settings()
    const { peer } = handshake
    applyForwardedFor(peer, request.headers, isProxy)
    const foreignOrigin = foreignOriginOf(request, peer.hiddenByProxy ? '' : peer.address, origins)
    if (foreignOrigin !== undefined) peer.foreignOrigin = foreignOrigin
    upgrader.options.maxPayload = packetSize + MESSAGE_SLACK
    upgrader.handleUpgrade(request, socket, head, (webSocket) => {
      handshakes.delete(socket)
      handshake.complete((_peer, connections) => new WebSocketWire(webSocket, socket, peer, connections))
    })
  })

  return (socket, handshake) => {
    handshake.awaiting = 'the WebSocket handshake'
    handshakes.set(socket, handshake)
    http.emit('connection', socket)
  }
}

/** A client that names no subprotocol is accepted, since it may still speak MQTT. */
function offersMqtt({ headers }: IncomingMessage): boolean {
  const offered = headers['sec-websocket-protocol']?.split(',')
  return offered === undefined || offered.some((name) => SUBPROTOCOLS.includes(name.trim()))
}

function foreignOriginOf({ headers, socket }: IncomingMessage, client: string, listed: string[]): string | undefined {
  // Version 8 of the protocol had its own name for the header.
  const origin = headers.origin ?? headers['sec-websocket-origin']?.toString()
  if (origin === undefined) return undefined
  const localAddress = plainAddress(socket.localAddress ?? '')
  const endpoints = { clientAddress: client, localAddress, localPort: socket.localPort ?? 0 }
  return isForeignOrigin(origin, listed, endpoints) ? origin || 'null' : undefined
}

function explainFirstByte(byte: number | undefined, encrypted: boolean): string | undefined {
  if (byte === FIRST_BYTE.tls) return 'TLS on a WebSocket port without TLS: connect with ws://, not wss://'
  if (byte !== FIRST_BYTE.mqtt) return undefined
  return `MQTT without WebSocket on a WebSocket port: connect with ${encrypted ? 'wss' : 'ws'}://`
}

function refusal(status: number, why: string): string {
  const body = `${why}\n`
  const head = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
    'Connection: close',
    'Upgrade: websocket',
    'Sec-WebSocket-Version: 13',
    'Content-Type: text/plain',
    `Content-Length: ${Buffer.byteLength(body)}`,
  ]
  return `${head.join('\r\n')}\r\n\r\n${body}`
}
