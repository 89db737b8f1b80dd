import { describe, expect, it, vi } from 'vitest'
import { MAX_WAITING } from '../../src/auth/password-checker.js'
import { FREE_FAILURES } from '../../src/auth/throttle.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { grantsOf, login, pluginOf, startWithPlugin, topicsOf, user, V5 } from './support.js'

const DENIED = 0x87
const STAYING = { clientId: 'stays', clean: false, properties: { sessionExpiryInterval: 3600 } }
const QOS1 = { qos: 1 }
const principals = [user('admin', ['#'], ['#']), user('device', ['dev/%u/#'], ['cmd/%c'])]
const withHook = (name, callback, input = { principals }) =>
  startWithPlugin((hub) => hub.hooks.add(name, callback), input)
const acceptAlice = (value) => (attempt) => (attempt.username === 'alice' ? { value } : undefined)
const readAll = { permissions: [{ action: 'sub', permit: ['#'] }] }

const FAILURES = [
  ['throws', () => JSON.parse('{')],
  ['rejects', async () => JSON.parse('{')],
  ['never answers', () => new Promise(() => {})],
  ['gives a value that makes no sense', () => ({ value: 'yes' })],
]

describe('client.authenticate', () => {
  it('gets the attempt, and leaves it to the config by returning nothing', async () => {
    const attempts = []
    const { url } = await withHook('client.authenticate', async (attempt) => void attempts.push(attempt))
    await connectClient(url, login('admin', { clientId: 'c' }))
    await expect(connectClient(url, login('alice'))).rejects.toThrow('Bad User Name or Password')
    expect(attempts[0]).toMatchObject({ clientId: 'c', username: 'admin', password: 'secret', address: '127.0.0.1' })
  })

  it('refuses with a stop, even after another hook accepted', async () => {
    const { url, logged } = await startWithPlugin(({ hooks }) => {
      hooks.add('client.authenticate', () => ({ value: true }))
      hooks.add('client.authenticate', ({ accepted }) => accepted && { stop: 'banned' })
    })
    await expect(connectClient(url, V5)).rejects.toThrow('Bad User Name or Password')
    expect(logged.join('')).toContain('plugin probe: banned')
  })

  it.each([
    ...FAILURES,
    ['returns false', () => false],
    ['misspells a key', () => ({ value: { permisions: [] } })],
    ['gives a bad filter', () => ({ value: { permissions: [{ action: 'pub', permit: ['a#'] }] } })],
  ])('fails closed if it %s', async (_name, callback) => {
    const { url } = await withHook('client.authenticate', callback, { hooks: { timeout: '50ms' } })
    await expect(connectClient(url, V5)).rejects.toThrow('Server unavailable')
  })

  it('grants nothing by itself, even under the name of a principal', async () => {
    const { url } = await withHook('client.authenticate', () => ({ value: true }))
    const client = await connectClient(url, login('admin'))
    await expect(client.publishAsync('a', '', QOS1)).rejects.toThrow('Not authorized')
    expect(await grantsOf(client, ['a'])).toEqual([DENIED])
  })

  it("grants a principal's permits, with the client's own name for %u", async () => {
    const { url } = await withHook('client.authenticate', acceptAlice({ principal: 'device' }))
    const client = await connectClient(url, login('alice', { clientId: 'c' }))
    await client.publishAsync('dev/alice/x', '', QOS1)
    await expect(client.publishAsync('dev/device/x', '', QOS1)).rejects.toThrow('Not authorized')
    expect(await grantsOf(client, ['cmd/c', 'cmd/d'])).toEqual([0, DENIED])
  })

  it.each([
    ['there is no principal', 'nobody'],
    ['is not in the from list', 'far'],
  ])('refuses if %s', async (why, principal) => {
    const input = { principals: [user('far', ['#'], [], { from: ['192.0.2.0/24'] })] }
    const { url, logged } = await withHook('client.authenticate', acceptAlice({ principal }), input)
    await expect(connectClient(url, login('alice'))).rejects.toThrow('Not authorized')
    expect(logged.join('')).toContain(why)
  })

  it('lets no foreign web page in without a password', async () => {
    const { url } = await withHook('client.authenticate', () => ({ value: true }), { listen: ['ws://127.0.0.1:0'] })
    const page = { ...V5, wsOptions: { origin: 'https://elsewhere.example' } }
    await expect(connectClient(url, page)).rejects.toThrow('Not authorized')
    await connectClient(url, login('alice', page))
  })

  it('slows an address that it keeps refusing, and leaves room for other addresses meanwhile', async () => {
    const asked = vi.fn(({ username }) => (username === 'alice' ? { value: true } : { stop: 'no' }))
    const { broker } = await withHook('client.authenticate', asked)
    const attempt = (address, username) => broker.hooks.authenticate({ clientId: 'c', username, peer: { address } })
    for (let count = 0; count < FREE_FAILURES; count++) await attempt('192.0.2.1', 'mallory')
    const guesses = Array.from({ length: MAX_WAITING }, () => attempt('192.0.2.1', 'mallory'))
    expect(await attempt('192.0.2.1', 'mallory')).toMatchObject({ refused: 'busy' })
    expect(await attempt('192.0.2.2', 'alice')).toMatchObject({ identity: { username: 'alice' } })
    expect(asked).toHaveBeenCalledTimes(FREE_FAILURES + 1)
    expect((await Promise.all(guesses)).at(-1)).toMatchObject({ refused: 'bad-credentials' })
  })

  it('protects a session from the same name in the config or in another plugin', async () => {
    const accepting = (password) => (hub) =>
      hub.hooks.add('client.authenticate', (attempt) => (attempt.password === password ? { value: true } : undefined))
    const plugins = [pluginOf('one', accepting('1')), pluginOf('two', accepting('2'))]
    const { url } = await startHub({ principals, plugins })
    await (await connectClient(url, login('admin', { ...STAYING, password: '1' }))).endAsync()
    for (const password of ['2', 'secret'])
      await expect(connectClient(url, login('admin', { ...STAYING, password }))).rejects.toThrow('Not authorized')
    const again = await connectClient(url, login('admin', { ...STAYING, password: '1' }))
    expect(again.connack.sessionPresent).toBe(true)
  })

  it('queues by the permits it gave across a restart and an unload, which disconnects', async () => {
    const grant = { permissions: [{ action: 'sub', permit: ['#'], deny: ['secret'] }] }
    const first = await withHook('client.authenticate', acceptAlice(grant))
    await (await connectClient(first.url, login('alice', STAYING))).subscribeAsync('#', QOS1)
    const { url, hub } = await first.restart()
    const admin = await connectClient(url, login('admin'))
    for (const topic of ['secret', 'a']) await admin.publishAsync(topic, '', QOS1)
    const alice = await connectClient(url, login('alice', STAYING))
    await eventually(() => expect(topicsOf(alice)).toEqual(['a']))

    await hub.plugins.unload('probe')
    await eventually(() => expect(alice.connected).toBe(false))
    await expect(connectClient(url, login('alice', STAYING))).rejects.toThrow()
    await admin.publishAsync('b', '', QOS1)
    await hub.plugins.load('probe')
    const back = await connectClient(url, login('alice', STAYING))
    await eventually(() => expect(topicsOf(back)).toContain('b'))
  })

  it('keeps its clients over a reload, until it leaves the config, which frees their ids', async () => {
    const { url, reload, config, broker } = await withHook('client.authenticate', acceptAlice(readAll))
    const alice = await connectClient(url, login('alice', STAYING))
    await reload({ ...config, limits: { subscriptions: 5 } })
    expect(broker.sessions.get('stays').connection).toBeDefined()
    await reload({ principals })
    await eventually(() => expect(alice.connected).toBe(false))
    expect((await connectClient(url, login('admin', STAYING))).connack.sessionPresent).toBe(false)
  })

  it('is ignored if its plugin is unloaded before it answers', async () => {
    const answers = []
    const { url, hub } = await withHook('client.authenticate', () => new Promise((resolve) => answers.push(resolve)))
    const refused = expect(connectClient(url, login('alice'))).rejects.toThrow('Server unavailable')
    await eventually(() => expect(answers).toHaveLength(1))
    await hub.plugins.unload('probe')
    answers[0]({ value: readAll })
    await refused
  })
})

describe('client.authorize', () => {
  const overrule = ({ topic }) => ({ open: { value: true }, shut: { stop: 'closed' } })[topic]

  it('overrules the permits both ways, for publishes, wills and subscriptions', async () => {
    const { url } = await withHook('client.authorize', overrule)
    const admin = await connectClient(url, login('admin'))
    const device = await connectClient(url, login('device', { will: { topic: 'open', payload: '' } }))
    expect(await grantsOf(admin, ['shut', '$share/g/shut', 'other'])).toEqual([DENIED, DENIED, 0])
    expect(await grantsOf(device, ['open', 'other'])).toEqual([0, DENIED])
    await expect(admin.publishAsync('shut', '', QOS1)).rejects.toThrow('Not authorized')
    await expect(connectClient(url, login('admin', { will: { topic: 'shut', payload: '' } }))).rejects.toThrow()
    await device.publishAsync('open', '', QOS1)
    await eventually(() => expect(topicsOf(device)).toEqual(['open']))
  })

  it('opens neither $SYS to publishers nor a deny within a permitted filter', async () => {
    const reader = { ...user('reader'), permissions: [{ action: 'sub', permit: ['#'], deny: ['secret'] }] }
    const { url } = await withHook('client.authorize', () => ({ value: true }), { principals: [reader] })
    const client = await connectClient(url, login('reader'))
    await client.subscribeAsync('#')
    await expect(client.publishAsync('$SYS/x', '', QOS1)).rejects.toThrow('Not authorized')
    for (const topic of ['secret', 'a']) await client.publishAsync(topic, '', QOS1)
    await eventually(() => expect(topicsOf(client)).toEqual(['a']))
  })

  it.each([...FAILURES, ['returns false', () => false]])('fails closed if it %s', async (_name, callback) => {
    const { url } = await withHook('client.authorize', callback, { hooks: { timeout: '50ms' } })
    const client = await connectClient(url, V5)
    await expect(client.publishAsync('a', '', QOS1)).rejects.toThrow('Not authorized')
    expect(await grantsOf(client, ['a', 'b'])).toEqual([DENIED, DENIED])
    expect(client.connected).toBe(true)
  })

  it('allows a subscription only while its plugin is loaded, also after a restart', async () => {
    const first = await withHook('client.authorize', overrule)
    await (await connectClient(first.url, login('device', STAYING))).subscribeAsync('open', QOS1)
    const { url, hub } = await first.restart()
    const admin = await connectClient(url, login('admin'))
    await admin.publishAsync('open', 'before', QOS1)
    await hub.plugins.unload('probe')
    await admin.publishAsync('open', 'while unloaded', QOS1)
    await hub.plugins.load('probe')
    await admin.publishAsync('open', 'after', QOS1)
    const device = await connectClient(url, login('device', STAYING))
    await eventually(() => expect(device.messages.map(({ payload }) => payload)).toEqual(['before', 'after']))
  })
})

describe('client.subscribe and client.unsubscribe', () => {
  it('rewrite a filter, lower its QoS or refuse it, and see only what is permitted', async () => {
    const asked = []
    const answers = {
      'a/old': { value: { filter: 'new', qos: 2 } },
      'a/low': { value: { qos: 0 } },
      'a/no': { stop: 'no' },
    }
    const answer = async ({ filter }) => asked.push(filter) && answers[filter]
    const { url, plugin } = await startWithPlugin(
      ({ hooks }) => ['client.subscribe', 'client.unsubscribe'].map((name) => hooks.add(name, answer)),
      { principals: [user('u', ['#'], ['a/#'])] },
    )
    const client = await connectClient(url, login('u'))
    expect(await grantsOf(client, ['a/old', 'a/low', 'a/no', 'b'], QOS1)).toEqual([1, 0, DENIED, DENIED])
    expect(asked).toEqual(['a/old', 'a/low', 'a/no'])
    await client.publishAsync('new', '')
    await eventually(() => expect(topicsOf(client)).toEqual(['new']))
    answers['a/low'] = { stop: 'it stays' }
    await expect(client.unsubscribeAsync(['a/old', 'a/low'])).rejects.toThrow('Implementation specific')
    expect(plugin.subscriptions()).toMatchObject([{ filter: 'a/low' }])
  })

  it.each([...FAILURES, ['gives a bad filter', () => ({ value: { filter: 'a/#/b' } })]])(
    'refuse a subscription, but let a client leave, if one %s',
    async (_name, callback) => {
      const { url, plugin } = await startWithPlugin(undefined, { hooks: { timeout: '50ms' } })
      const client = await connectClient(url, V5)
      await client.subscribeAsync('a')
      for (const name of ['client.subscribe', 'client.unsubscribe']) plugin.hooks.add(name, callback)
      expect(await grantsOf(client, ['b'])).toEqual([DENIED])
      await client.unsubscribeAsync('a')
      expect(plugin.subscriptions()).toEqual([])
    },
  )
})
