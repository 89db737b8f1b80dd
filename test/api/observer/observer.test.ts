import { expect, it } from 'vitest'
import { operations } from '../../../src/api/operations.js'
import { startTrace } from '../../observe/trace/support.js'
import { apiOf } from '../../support/api.js'
import { startHub } from '../../support/hub.js'
import { connect, persistent } from '../../support/raw-client.js'
import { connected, message, serveLive } from './support.js'

const pick = (rows, ...keys) => rows.map((row) => keys.map((key) => row[key]))

it("fed a broker's events, it gives the broker's own answers", async () => {
  const running = await startHub({ name: 'n1' })
  const trace = await startTrace(running)
  const dash = await connect(running.port, { clientId: 'dash' })
  await dash.subscribe('plant/+/temp', 0)
  await dash.subscribe('$share/g/yard/#', 0)
  await dash.subscribe('gone')
  await dash.unsubscribe('gone')
  const archive = await connect(running.port, persistent('archive'))
  await archive.subscribe('plant/#')
  archive.disconnect()
  await trace.until('disconnected')
  const pump = await connect(running.port, { clientId: 'pump' })
  await pump.publish('plant/1/temp', '20', { retain: true })
  await pump.publish('plant/1/temp', '21')
  await pump.publish('nobody/listens', 'x')
  await trace.until('message', 3)

  const { observer, client } = serveLive()
  for (const line of trace.lines) if ('time' in line) observer.take(line)
  for (const [name, input, ...keys] of [
    ['sessions.list', {}, 'clientId', 'online', 'persistent', 'subscriptions', 'queued', 'published', 'delivered'],
    ['clients.list', {}, 'clientId', 'address', 'port', 'protocol'],
    ['subscriptions.list', {}, 'clientId', 'filter', 'qos', 'group'],
    ['topics.list', {}, 'topic', 'count', 'unmatched', 'payload', 'retained'],
    ['topics.children', { parent: 'plant' }, 'topic', 'leaf', 'count'],
    ['trie.children', {}, 'level'],
  ]) {
    const expected = pick(await apiOf(running).all(name, input), ...keys)
    expect(expected).not.toEqual([])
    expect(pick(await client.all(name, input), ...keys), name).toEqual(expected)
  }
})

it('a trace has the past and then live lines, each once', async () => {
  const { observer, client } = serveLive()
  observer.take(message(Date.now(), 'a', 'before'))
  observer.take(message(Date.now(), 'b', 'unwanted'))
  const seen = []
  for await (const line of client.stream('trace', { filters: ['a'], since: 60_000 })) {
    seen.push(line.payload ?? line.reason ?? line.type)
    if (line.type === 'live') observer.take(message(Date.now(), 'a', 'after'))
    if (line.payload === 'after') break
  }
  expect(seen).toEqual(['attached', 'not-started', 'before', 'live', 'after'])
})

it('says what it has forgotten', async () => {
  const { observer, client } = serveLive()
  const payload = 'x'.repeat(2 ** 20)
  for (let count = 0; count < 40; count++) observer.take(message(Date.now(), 'big', payload))
  expect(await client.all('trace', { filters: ['other'], until: 0 })).toMatchObject([
    { type: 'attached' },
    { type: 'gap', reason: 'overwritten' },
  ])
})

it('refuses what makes no sense there, and says why', async () => {
  const { observer, client } = serveLive()
  observer.take(connected(Date.now(), 'pump'))
  await expect(client.call('clients.kick', { clientId: 'pump' })).rejects.toThrow(
    'A proxy (mqtt://upstream) only shows traffic, so it cannot do `clients kick`',
  )
  const subscriber = serveLive({ kind: 'subscriber', blindSpots: ['clients'] })
  await expect(subscriber.client.call('clients.list', {})).rejects.toThrow('sees no clients')
})

it('no operation fails with a bug', async () => {
  const { client } = serveLive()
  for (const [name, { run }] of Object.entries(operations))
    if (run)
      expect(
        await client.call(name, {}).then(
          () => 200,
          ({ status }) => status,
        ),
        name,
      ).toBeLessThan(500)
})
