import { expect, test } from 'vitest'
import { connectInMemory, openInMemory } from '../broker/memory-wire.js'
import { startHub } from '../support/hub.js'
import { connectPacket } from '../support/raw-client.js'

/** The broker is stopped in the middle of a turn, and goes on with that turn. */
async function stallInTurn({ broker, clock }, ms) {
  await broker.turn.run(() => {})
  broker.turn.requestEnd()
  clock.skipped.monotonic += ms
}

test('a ping that is read just after a stall of the broker counts from then', async () => {
  const hub = await startHub()
  const client = await connectInMemory(hub.broker, { keepalive: 2 })
  await stallInTurn(hub, 4000)
  await client.ping()
  await hub.skip(0)
  await client.ping()
  await hub.skip(3100)
  expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8d }])
})

test('a client that is accepted just after a stall has its whole time for CONNECT', async () => {
  const hub = await startHub()
  await stallInTurn(hub, 11_000)
  const client = openInMemory(hub.broker)
  await hub.skip(0)
  client.send(connectPacket())
  expect(await client.next()).toMatchObject({ cmd: 'connack', reasonCode: 0 })
})

test('a client is not silent while its transport leaves it unread for the sake of others', async () => {
  const hub = await startHub()
  const client = await connectInMemory(hub.broker, { keepalive: 2 })
  client.wire.yielding = true
  await hub.skip(4000)
  await client.ping()
})
