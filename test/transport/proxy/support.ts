import { expect } from 'vitest'
import { connectPacket, open } from '../../support/raw-client.js'

export const v1 = (address, port = 5000) =>
  Buffer.from(`PROXY TCP${address.includes(':') ? `6 ${address} ::1` : `4 ${address} 127.0.0.1`} ${port} 1883\r\n`)

/** `source` is the address as 4 or 16 bytes. */
export function v2(source, { port = 5000, command = 0x21, tail = Buffer.alloc(0) } = {}) {
  const body = Buffer.from([...source, ...Buffer.alloc(source.length), port >> 8, port & 255, 7, 91, ...tail])
  const head = [command, source.length === 4 ? 0x11 : 0x21, body.length >> 8, body.length & 255]
  return Buffer.concat([Buffer.from('\r\n\r\n\0\r\nQUIT\n'), Buffer.from(head), body])
}

/** Sends the header and a CONNECT in one write, and returns the client with its CONNACK. */
export async function attemptBehind(port, header, options = {}) {
  const client = await open(port)
  client.send(header, connectPacket(options))
  client.connack = await client.next()
  expect(client.connack.cmd).toBe('connack')
  return client
}

export const addressOf = ({ broker }, clientId) => broker.sessions.get(clientId).connection.peer.address
