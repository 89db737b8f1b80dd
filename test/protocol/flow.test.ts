import { expect, test } from 'vitest'
import { startBareBroker } from '../support/bare-broker.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'

const maxInflightOf = (size, rest = {}) => ({ message: { egress: { qos1: { buffer: { size }, ...rest } } } })

test.each([
  ['Receive Maximum [MQTT-3.3.4-9] [MQTT-4.9.0-2]', {}, { properties: { receiveMaximum: 2 } }],
  ['the configured inflight limit', maxInflightOf(2), { version: 4 }],
])(
  'deliveries keep within %s, and other packets pass [MQTT-3.3.4-10] [MQTT-4.9.0-3]',
  async (_name, config, options) => {
    const { port } = await startBareBroker(config)
    const [subscriber, publisher] = [await connect(port, options), await connect(port)]
    await subscriber.subscribe('t', 2)
    for (const [index, qos] of [2, 1, 1, 1].entries()) await publisher.publish('t', `${index}`, { qos })
    const [first, second] = await subscriber.take(2)
    subscriber.send({ cmd: 'pubrec', messageId: first.messageId })
    await subscriber.next('pubrel')
    await subscriber.unsubscribe('other')
    await subscriber.expectNothing()
    subscriber.send({ cmd: 'pubcomp', messageId: first.messageId })
    expect(texts(await subscriber.take(1))).toEqual(['2'])
    await subscriber.expectNothing()
    await subscriber.acknowledge(second)
    expect(texts(await subscriber.take(1))).toEqual(['3'])
  },
)

test('a resume keeps within a smaller Receive Maximum [MQTT-4.9.0-1]', async () => {
  const { port } = await startBareBroker()
  const first = await connect(port, persistent('s'))
  await first.subscribe('t')
  await (await connect(port)).publishAll('t', numbers(6))
  await first.take(6)
  const second = await connect(port, persistent('s', { properties: { receiveMaximum: 2 } }))
  expect(texts(await second.take(2))).toEqual(numbers(2))
  await second.expectNothing()
  // The resent message is still the oldest. [MQTT-4.6.0-5]
  expect(texts(await (await connect(port, persistent('s'))).receive(6))).toEqual(numbers(6))
})

test('a publisher past our Receive Maximum is disconnected [MQTT-3.3.4-7]', async () => {
  const client = await connect((await startBareBroker({ limits: { unreleased: 2 } })).port)
  expect(client.connack.properties.receiveMaximum).toBe(2)
  const [one, two, three, four] = numbers(4).map((text) => client.message('t', text, { qos: 2 }))
  client.send(one, two, { ...two, dup: true }, { cmd: 'pubrel', messageId: one.messageId }, three, four)
  const answers = await client.closed()
  expect(answers.map(({ cmd }) => cmd)).toEqual(['pubrec', 'pubrec', 'pubrec', 'pubcomp', 'pubrec', 'disconnect'])
  expect(answers.at(-1).reasonCode).toBe(0x93)
})

test.each([
  ['3.1.1 with retry.interval', 4, { retry: { interval: '100s' } }, true],
  ['3.1.1 without it', 4, {}, false],
  ['5.0 [MQTT-4.4.0-1]', 5, { retry: { interval: '100s' } }, false],
])('resending while connected: %s', async (_name, version, retry, resent) => {
  const { port, skip } = await startBareBroker(maxInflightOf(9, retry))
  const client = await connect(port, { version })
  await client.subscribe('t', 2)
  for (const qos of [1, 2]) await client.publish('t', 'x', { qos })
  const [open, released] = await client.take(2)
  client.send({ cmd: 'pubrec', messageId: released.messageId })
  await client.next('pubrel')
  await skip(60_000)
  await client.expectNothing()
  await skip(70_000)
  if (resent) {
    expect(await client.next()).toMatchObject({ cmd: 'pubrel', messageId: released.messageId })
    expect(await client.next()).toMatchObject({ cmd: 'publish', dup: true, messageId: open.messageId, text: 'x' })
  }
  client.send({ cmd: 'puback', messageId: open.messageId }, { cmd: 'pubcomp', messageId: released.messageId })
  await client.expectNothing()
  await skip(200_000)
  await client.expectNothing()
})
