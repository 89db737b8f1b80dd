import { expect, test } from 'vitest'
import { apiOf } from '../../support/api.js'
import { startHub } from '../../support/hub.js'

const own = (prefix) => ({ permissions: ['pub', 'sub'].map((action) => ({ action, permit: [`${prefix}/%u/#`] })) })

async function fleet() {
  const api = apiOf(
    await startHub({
      listen: ['tcp://127.0.0.1:0', { url: 'ws://127.0.0.1:0', realm: 'lab' }],
      roles: { device: own('dev') },
      jwt: { secret: '0123456789abcdefghijklmnopqrstuvwxyz', role: 'device' },
      realms: [{ name: 'lab', anonymous: { permissions: [{ action: 'pub', permit: ['lab/#'] }] } }],
    }),
  )
  const both = (topic, asker = {}) =>
    Promise.all([
      api.call('route-test', { topic, ...asker }),
      api.call('route-test.subscribe', { filter: topic, ...asker }),
    ])
  return { api, both }
}

test("a token's subject gets the role of tokens, except at the listener of a realm", async () => {
  const { both } = await fleet()
  const allowed = async (listener) => (await both('dev/jay/x', { user: 'jay', listener })).map((each) => each.allowed)
  expect(await allowed(undefined)).toEqual([true, true])
  expect(await allowed('tcp://127.0.0.1:0')).toEqual([true, true])
  expect(await allowed('ws://127.0.0.1:0')).toEqual([false, false])
})

test('who may use a topic includes the token whose subject a permit with %u fits', async () => {
  const { both } = await fleet()
  const jay = [{ kind: 'token', username: 'jay' }]
  expect(await both('dev/jay/x')).toMatchObject([{ publishers: jay }, { subscribers: jay }])
  expect(await both('other/jay/x')).toMatchObject([{ publisherCount: 0 }, { subscriberCount: 0 }])
})

test("it includes one of the others likewise, unless the name is a principal's", async () => {
  const api = apiOf(
    await startHub({
      listen: [{ url: 'tcp://127.0.0.1:0', login: 'unchecked' }],
      principals: [{ username: 'ann', password: 'secret', ...own('staff') }],
      others: own('dev'),
    }),
  )
  expect((await api.call('route-test', { topic: 'dev/jay/x' })).publishers).toMatchObject([{ username: 'jay' }])
  expect((await api.call('route-test', { topic: 'dev/ann/x' })).publishers).toEqual([])
})

test('a banned user or client id is denied, with the reason', async () => {
  const { api, both } = await fleet()
  await api.call('bans.add', { user: 'jay', reason: 'floods' })
  await api.call('bans.add', { client: 'c1' })
  const denied = (why) => Array(2).fill({ allowed: false, permit: { why } })
  expect(await both('dev/jay/x', { user: 'jay' })).toMatchObject(denied('user jay is banned: floods'))
  expect(await both('dev/kim/x', { user: 'kim', client: 'c1' })).toMatchObject(denied('client c1 is banned'))
  expect(await both('dev/kim/x', { user: 'kim', client: 'c2' })).toMatchObject([{ allowed: true }, { allowed: true }])
})

test('a banned user is not listed among those who may publish or subscribe', async () => {
  const { api, both } = await fleet()
  expect(await both('dev/jay/x')).toMatchObject([{ publisherCount: 1 }, { subscriberCount: 1 }])
  await api.call('bans.add', { user: 'jay' })
  expect(await both('dev/jay/x')).toMatchObject([
    { publisherCount: 0, whyNoPublisher: 'user jay is banned' },
    { subscriberCount: 0 },
  ])
})

test('bans of addresses count for a question with an address, and are pointed out otherwise', async () => {
  const { api, both } = await fleet()
  const twice = (answer) => [answer, answer]
  expect(await both('dev/jay/x', { user: 'jay' })).toMatchObject(
    twice(expect.not.objectContaining({ uncheckedBans: 1 })),
  )
  await api.call('bans.add', { address: '10.1.0.0/16' })
  expect(await both('dev/jay/x', { user: 'jay' })).toMatchObject(twice({ allowed: true, uncheckedBans: 1 }))
  const denied = twice({ allowed: false, permit: { why: 'address 10.1.0.0/16 is banned' } })
  expect(await both('dev/jay/x', { user: 'jay', address: '10.1.2.3' })).toMatchObject(denied)
  expect(await both('dev/jay/x', { address: '::ffff:10.1.2.3' })).toMatchObject([
    { publisherCount: 0, whyNoPublisher: 'address 10.1.0.0/16 is banned' },
    { subscriberCount: 0 },
  ])
  expect(await both('dev/jay/x', { user: 'jay', address: '10.2.2.3' })).toMatchObject(twice({ allowed: true }))
  await expect(both('dev/jay/x', { address: 'gateway' })).rejects.toThrow('not an IP address')
})

test('an address is held against from lists, and against the loopback of an open broker', async () => {
  const ann = { username: 'ann', password: 'secret', from: ['10.0.0.0/8'], ...own('staff') }
  const api = apiOf(await startHub({ principals: [ann] }))
  const ask = (asker) => api.call('route-test', { topic: 'staff/ann/x', ...asker })
  const why = '192.168.0.1 is not in the from list of ann'
  expect(await ask({ user: 'ann', address: '10.0.0.1' })).toMatchObject({ allowed: true })
  expect(await ask({ user: 'ann', address: '192.168.0.1' })).toMatchObject({ allowed: false, permit: { why } })
  expect(await ask({ address: '192.168.0.1' })).toMatchObject({ publisherCount: 0, whyNoPublisher: why })
  const open = apiOf(await startHub())
  const allowed = async (address) => (await open.call('route-test', { topic: 't', anonymous: true, address })).allowed
  expect([await allowed('127.0.0.1'), await allowed('10.0.0.1')]).toEqual([true, false])
})

test('an address is held against the from list of the realm whose permit applies', async () => {
  const anonymous = (from, filter) => ({
    from: [from],
    permissions: ['pub', 'sub'].map((action) => ({ action, permit: [filter] })),
  })
  const api = apiOf(
    await startHub({
      listen: ['tcp://127.0.0.1:0', { url: 'ws://127.0.0.1:0', realm: 'lab' }],
      anonymous: anonymous('10.0.0.0/8', 'public/#'),
      realms: [{ name: 'lab', anonymous: anonymous('192.168.0.0/16', 'lab/#') }],
    }),
  )
  const counts = async (topic, address) => [
    (await api.call('route-test', { topic, address })).publisherCount,
    (await api.call('route-test.subscribe', { filter: topic, address })).subscriberCount,
  ]
  expect(await counts('lab/x', '192.168.1.1')).toEqual([1, 1])
  expect(await counts('lab/x', '10.1.1.1')).toEqual([0, 0])
  expect(await counts('public/x', '10.1.1.1')).toEqual([1, 1])
  expect(await counts('public/x', '192.168.1.1')).toEqual([0, 0])
})
