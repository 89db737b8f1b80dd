import { expect, test } from 'vitest'
import { startBareBroker } from '../support/bare-broker.js'
import { connectInMemory, openInMemory } from '../support/memory-wire.js'
import { connectPacket } from '../support/raw-client.js'

/** Simulates the process being suspended in the middle of a turn. */
async function stallInTurn({ broker, clock }, ms) {
  await broker.turn.run(() => {})
  broker.turn.requestEnd()
  clock.advance(ms)
}

test('a ping that is read just after a broker stall restarts the keepalive from that moment', async () => {
  const bare = await startBareBroker()
  const client = await connectInMemory(bare.broker, { keepalive: 2 })
  await stallInTurn(bare, 4000)
  await client.ping()
  await bare.skip(0)
  await client.ping()
  await bare.skip(3100)
  expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8d }])
})

test('a client that is accepted just after a stall has its whole time for CONNECT', async () => {
  const bare = await startBareBroker()
  await stallInTurn(bare, 11_000)
  const client = openInMemory(bare.broker)
  await bare.skip(0)
  client.send(connectPacket())
  expect(await client.next()).toMatchObject({ cmd: 'connack', reasonCode: 0 })
})

test('a client does not time out while its transport pauses it in favour of other clients', async () => {
  const bare = await startBareBroker()
  const client = await connectInMemory(bare.broker, { keepalive: 2 })
  client.wire.yielding = true
  await bare.skip(4000)
  await client.ping()
})
