import { expect, it } from 'vitest'
import { BoundedHistory, MAX_ENTRIES_PER_CLIENT } from '../../../src/observe/history/bounded-history.js'
import { eventually, startHub } from '../../support/hub.js'
import { connect, numbers, open } from '../../support/raw-client.js'
import { login, PRINCIPALS } from '../trace/support.js'

const note = (client, source, key, at) => ({ facts: {}, count: 1, firstAt: at, lastAt: at, key, client, source })

it('keeps a quiet client through a flood of topics from another, and of ids from another source', () => {
  const shelf = new BoundedHistory(100)
  shelf.add(note('quiet', 'home', 0, 1))
  for (let at = 2; at < 1000; at++) shelf.add(note('noisy', 'home', at, at))
  expect(shelf.of('noisy')).toHaveLength(MAX_ENTRIES_PER_CLIENT)
  for (let at = 1000; at < 5000; at++) shelf.add(note(`random-${at}`, 'elsewhere', 0, at))
  expect(shelf.since(0).length).toBeLessThanOrEqual(100)
  expect([shelf.of('quiet').length, shelf.of('random-4999').length]).toEqual([1, 1])
})

it('counts every denial of a flood over many topics, in a few entries', async () => {
  const { port, hub } = await startHub({ principals: PRINCIPALS })
  const sensor = await connect(port, login('sensor', 'a'))
  sensor.send(...numbers(5000).map((index) => sensor.message(`x/${index}`, '', { qos: 0 })))
  await sensor.ping()
  const notes = hub.inspector.history.failures.since(0)
  expect(notes.length).toBeLessThanOrEqual(MAX_ENTRIES_PER_CLIENT)
  expect(notes.reduce((total, { count }) => total + count, 0)).toBe(5000)
})

it("knows a client's last disconnect, also with a very long id, and ignores port checks", async () => {
  const { port, hub, broker } = await startHub()
  const clientId = 'c'.repeat(60_000)
  await (await connect(port, { clientId })).disconnect()
  const client = await connect(port, { clientId })
  await client.subscribe('t', 0)
  await client.publish('t', 'x'.repeat(100))
  client.send(Buffer.of(0xf0, 0))
  await client.closed()
  await (await open(port)).hangUp()
  await eventually(() => expect(broker.connections.size).toBe(0))
  const last = hub.inspector.lastDisconnect(clientId)
  expect(last).toMatchObject({ code: 'malformed-packet', lastSent: { topic: 't', size: 106 } })
  expect(last.clientId.length).toBeLessThan(1000)
  expect(hub.inspector.lastDisconnect('unknown')).toBeUndefined()
  expect(hub.inspector.history.refusals.since(0)).toEqual([])
})
