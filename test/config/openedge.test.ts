import { expect, test } from 'vitest'
import { startHub } from '../support/hub.js'
import { connect, numbers, texts } from '../support/raw-client.js'

const buffer = { size: 1 }
const queues = { qos0: { buffer }, qos1: { buffer, batch: { max: 1 } } }

test.each([0, 1])("OpenEdge's smallest buffers lose nothing of a burst at QoS %d", async (qos) => {
  const { port } = await startHub({ message: { ingress: queues, egress: queues, offset: { buffer } } })
  const [reader, writer] = [await connect(port), await connect(port)]
  await reader.subscribe('t')
  writer.send(...numbers(500).map((payload) => writer.message('t', payload, { qos })))
  expect(texts(await reader.receive(500))).toEqual(numbers(500))
})

test.each([0, 1])('a message that message.length.max allows passes a smaller limits.queue at QoS %d', async (qos) => {
  const { port } = await startHub({ message: { length: { max: '255m' } }, limits: { queue: '64k' } })
  const [reader, writer] = [await connect(port), await connect(port)]
  await reader.subscribe('t')
  await writer.publish('t', Buffer.alloc(2 ** 20), { qos })
  expect((await reader.receive())[0].payload).toHaveLength(2 ** 20)
})
