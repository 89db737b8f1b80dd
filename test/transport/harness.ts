import { once } from 'node:events'
import { connect } from 'node:net'
import { connect as connectTls } from 'node:tls'
import { expect, onTestFinished, vi } from 'vitest'
import { createWebSocketStream, WebSocket } from 'ws'
import { Listeners } from '../../src/transport/listeners.js'
import { serverCertificate } from '../support/certificates.js'

export const MQTT_CONNECT = Buffer.from('100d00044d5154540402003c000161', 'hex')

export const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 })

export function listenerOf(transport, host = '127.0.0.1', port = 0) {
  const url = `${transport}://${host.includes(':') ? `[${host}]` : host}:${port}`
  return { url, transport, host, port, loopback: host === '127.0.0.1' || host === '::1' }
}

export const echo = ({ wire }, bytes) => wire.write(bytes, 0, bytes.length, false)

/** Starts listeners in front of a reader that records all it is told, as one of `served` for each wire. */
export async function startListeners(transport, { onAccept, onBytes, serverOptions, ...settings } = {}) {
  const pki = ['tls', 'wss'].includes(transport) ? serverCertificate(serverOptions) : {}
  const config = {
    listen: [listenerOf(transport)],
    certificate: pki.certificate,
    origins: [],
    limits: { packetSize: 16 * 1024 * 1024 },
    ...settings,
  }
  const served = []
  const faults = []
  const accept = (wire) => {
    const chunks = []
    const record = { wire, length: 0, reads: 0, drains: 0, closed: [], bytes: () => Buffer.concat(chunks) }
    served.push(record)
    onAccept?.(record)
    return {
      received(bytes, length) {
        record.reads++
        record.length += length
        if (length === 0) return
        chunks.push(Buffer.from(bytes.subarray(0, length)))
        onBytes?.(record, bytes.subarray(0, length))
      },
      drained: () => record.drains++,
      closed(why) {
        record.closed.push(why)
        // As the broker does, once it has written its pending replies.
        setImmediate(() => wire.close())
      },
    }
  }
  const listeners = new Listeners(config, accept, (fault) => faults.push(fault))
  await listeners.start()
  onTestFinished(() => listeners.stop())
  const { url } = listeners.list()[0]
  const port = Number(url.split(':').at(-1))
  return {
    ...pki,
    config,
    listeners,
    served,
    faults,
    url,
    port,
    dial: (options) => dial(transport, port, { ca: pki.authority?.pem.cert, ...options }),
    wire: (index = 0) => until(() => served[index] ?? expect.fail('no wire yet')),
    fault: () => until(() => faults[0] ?? expect.fail('no fault yet')),
  }
}

/** A client with a byte `stream`, and the `socket` that carries it. */
export async function dial(transport, port, { host = '127.0.0.1', protocols = ['mqtt'], path = '', ...options } = {}) {
  const client = { chunks: [], length: 0, errors: [], bytes: () => Buffer.concat(client.chunks) }
  if (transport.startsWith('ws')) {
    client.webSocket = new WebSocket(`${transport}://${host}:${port}${path}`, protocols, options)
    client.webSocket.on('upgrade', ({ socket }) => Object.assign(client, { socket }))
    client.stream = createWebSocketStream(client.webSocket)
  } else {
    client.socket = (transport === 'tls' ? connectTls : connect)({ host, port, ...options })
    client.stream = client.socket
  }
  onTestFinished(() => void client.stream.destroy())
  client.stream.on('error', (error) => client.errors.push(error))
  client.stream.on('data', (bytes) => {
    client.chunks.push(bytes)
    client.length += bytes.length
  })
  client.ended = new Promise((resolve) => client.stream.on('end', resolve).on('close', resolve))
  await once(client.webSocket ?? client.socket, { tcp: 'connect', tls: 'secureConnect' }[transport] ?? 'open')
  return client
}

export async function expectEcho(client, text = 'ping') {
  const { length } = client
  client.stream.write(Buffer.from(text))
  await until(() => expect(client.bytes().subarray(length).toString()).toBe(text))
}
