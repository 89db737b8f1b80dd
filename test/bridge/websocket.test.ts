import { once } from 'node:events'
import { expect, it, onTestFinished } from 'vitest'
import { WebSocketServer } from 'ws'
import { SYSTEM } from '../../src/broker/model/origin.js'
import { startHub } from '../support/hub.js'
import { edgeConfig, reaches, startEdge } from './support.js'

const SMALL_LIMIT = { message: { length: { max: 1024 } } }

it('a 5.0 broker is asked for no huge packet over WebSocket', async () => {
  const cloud = await startHub({ listen: ['ws://127.0.0.1:0'] })
  const edge = await startEdge(cloud.url, { in: [{ topic: 't' }] }, SMALL_LIMIT)
  for (const payload of [Buffer.alloc(9 * 2 ** 20), Buffer.from('small')])
    await cloud.broker.publish({ topic: 't', payload, qos: 1 }, SYSTEM)
  await reaches(edge, { connects: 1, received: 1, dropped: 0 })
})

it('a huge WebSocket message ends the link before it is read', async () => {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 })
  // The head of a binary frame of 1 GiB.
  server.on('connection', (_webSocket, { socket }) => socket.write(Buffer.of(0x82, 127, 0, 0, 0, 0, 0x40, 0, 0, 0)))
  await once(server, 'listening')
  onTestFinished(() => server.close())
  const edge = await startHub(edgeConfig(`ws://127.0.0.1:${server.address().port}`, { in: [{ topic: 't' }] }))
  await reaches(edge, { state: 'down', problem: expect.stringContaining('far larger than message.length.max') })
})
