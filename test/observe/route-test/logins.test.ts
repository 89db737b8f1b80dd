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
