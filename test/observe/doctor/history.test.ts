import { expect, it } from 'vitest'
import { BoundedHistory, MAX_ENTRIES_PER_CLIENT } from '../../../src/observe/doctor/bounded-history.js'
import { apiOf } from '../../support/api.js'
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

it('counts every denial of a flood over many topics', async () => {
  const running = await startHub({ principals: PRINCIPALS })
  const sensor = await connect(running.port, login('sensor', 'a'))
  sensor.send(...numbers(5000).map((index) => sensor.message(`x/${index}`, '', { qos: 0 })))
  await sensor.ping()
  expect(await apiOf(running).call('doctor', {})).toMatchObject([{ code: 'denied-publish', count: 5000 }])
})

it("knows a client's last disconnect, also with a very long id, and ignores port checks", async () => {
  const running = await startHub()
  const { port, broker } = running
  const clientId = 'c'.repeat(60_000)
  await (await connect(port, { clientId })).disconnect()
  const client = await connect(port, { clientId })
  await client.subscribe('t', 0)
  await client.publish('t', 'x'.repeat(100))
  client.send(Buffer.of(0xf0, 0))
  await client.closed()
  await (await open(port)).hangUp()
  await eventually(() => expect(broker.connections.size).toBe(0))
  const api = apiOf(running)
  const findings = await api.call('doctor', {})
  expect(findings).toMatchObject([{ code: 'malformed-packet', count: 1 }])
  expect(findings[0].summary.length).toBeLessThan(1000)
  await expect(api.call('sessions.show', { clientId })).rejects.toThrow(/It left at/)
  await expect(api.call('sessions.show', { clientId: 'unknown' })).rejects.toThrow(/^There is no session unknown$/)
  expect(await api.all('trace.summary', {})).not.toContainEqual(expect.objectContaining({ type: 'refused' }))
  await connect(port, { clientId })
  expect((await api.call('clients.show', { clientId })).lastDisconnect).toMatchObject({
    code: 'malformed-packet',
    lastSent: { topic: 't', size: 106 },
  })
})
