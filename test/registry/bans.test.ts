import { expect, test } from 'vitest'
import { apiOf } from '../support/api.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, persistent, texts } from '../support/raw-client.js'
import { codeOf } from './support.js'

const HOUR = 3_600_000
const BAD = { clientId: 'bad', username: 'mallory' }

test.each([{ client: 'bad' }, { user: 'mallory' }, { address: '127.1.2.3/8' }])(
  'a ban on %j disconnects at once, and holds across a restart until it is lifted',
  async (target) => {
    const started = await startHub()
    const client = await connect(started.port, BAD)
    await apiOf(started).call('bans.add', { ...target, reason: 'floods' })
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x98 }])
    const again = await started.restart()
    expect([await codeOf(again, BAD), await codeOf(again, { ...BAD, version: 4 })]).toEqual([0x8a, 5])
    expect(await apiOf(again).all('bans.list', {})).toMatchObject([{ reason: 'floods' }])
    await apiOf(again).call('bans.remove', target)
    expect(await codeOf(await again.restart(), BAD)).toBe(0)
  },
)

test('a ban spares the others, keeps the session, ends by itself, and is forgotten in time', async () => {
  const started = await startHub()
  const api = apiOf(started)
  const [good, bad] = [
    await connect(started.port),
    await connect(started.port, persistent('bad', { properties: { sessionExpiryInterval: 2 ** 32 - 1 } })),
  ]
  await bad.subscribe('t')
  await api.call('bans.add', { client: 'bad', forMs: HOUR })
  await api.call('bans.add', { address: '10.0.0.0/8' })
  await good.publish('t', 'kept')
  await started.skip(HOUR)
  expect(texts(await (await connect(started.port, persistent('bad'))).receive())).toEqual(['kept'])
  expect(await api.all('bans.list', {})).toMatchObject([{ by: 'address' }])
  await expect(api.call('bans.remove', { client: 'bad' })).rejects.toThrow('no ban on bad')
  await started.skip(31 * 24 * HOUR)
  await started.hub.registry.prune()
  expect([...(await started.restart()).hub.registry.entries()]).toMatchObject([{ name: '10.0.0.0/8' }])
})

test('a ban shows in the trace and in doctor, with its reason', async () => {
  const started = await startHub()
  const api = apiOf(started)
  await connect(started.port, BAD)
  await api.call('bans.add', { client: 'bad', reason: 'floods' })
  await codeOf(started, BAD)
  const reason = 'client bad is banned: floods'
  await eventually(async () => {
    const lines = await api.all('trace', { since: HOUR, until: 0 })
    expect(lines.filter(({ code }) => code === 'banned')).toMatchObject([
      { type: 'disconnected', reason },
      { type: 'refused', reason },
    ])
  })
  expect(await api.call('doctor', {})).toMatchObject([{ code: 'banned', summary: expect.stringContaining(reason) }])
})

test.each([{}, { client: 'a', user: 'b' }, { address: '10.0.0.0/33' }, { client: 'a', reason: '\x1b[2J' }])(
  '%j is no ban',
  async (input) => {
    const api = apiOf(await startHub())
    await expect(api.call('bans.add', input)).rejects.toThrow(/exactly one|not an address|control character/)
  },
)
