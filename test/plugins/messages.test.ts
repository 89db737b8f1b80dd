import { describe, expect, it } from 'vitest'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { pluginOf, startWithPlugin, topicsOf, V5 } from './support.js'

/** Publishes each topic, then `end`, and returns the reader once that has come. */
async function send(url, topics, options = {}) {
  const reader = await connectClient(url, V5)
  await reader.subscribeAsync('#', { qos: 1 })
  const writer = await connectClient(url, { ...V5, clientId: 'writer' })
  for (const topic of [...topics, 'end']) await writer.publishAsync(topic, 'hi', { qos: 1, ...options })
  await eventually(() => expect(topicsOf(reader)).toContain('end'))
  return reader
}

const onTopic = (topic, callback) => (hub) =>
  hub.hooks.add('message.publish', (message) => (message.topic === topic ? callback(message) : undefined))

function interceptionsOf({ events }) {
  const seen = []
  events.routed.on(({ interceptions = [] }) => seen.push(...interceptions.map(({ by, what }) => `${by}: ${what}`)))
  return seen
}

describe('message.publish', () => {
  it('gets a plain object that stays as it was', async () => {
    const kept = []
    const { url } = await startWithPlugin((hub) => hub.hooks.add('message.publish', (each) => kept.push({ ...each })))
    await send(url, ['a'], { properties: { contentType: 'text/plain' } })
    await send(url, ['overwrites/the/read/buffer'])
    expect(kept[0]).toEqual({
      id: expect.any(Number),
      time: expect.any(Number),
      topic: 'a',
      payload: Buffer.from('hi'),
      qos: 1,
      retain: false,
      properties: { contentType: 'text/plain' },
      from: { kind: 'client', clientId: 'writer', address: expect.stringContaining('127.0.0.1:') },
    })
  })

  it("drops and rewrites under its plugin's name", async () => {
    const { url, broker } = await startWithPlugin((hub) => {
      onTopic('junk', () => ({ stop: 'it is junk' }))(hub)
      onTopic('old', (message) => ({ value: { ...message, topic: 'new', payload: 'changed' } }))(hub)
      onTopic('same', (message) => ({ value: message }))(hub)
    })
    const seen = interceptionsOf(broker)
    const reader = await send(url, ['junk', 'old', 'same'], { properties: { contentType: 'x' } })
    expect(topicsOf(reader)).toEqual(['new', 'same', 'end'])
    expect(reader.messages[0]).toMatchObject({ payload: 'changed', qos: 1, properties: { contentType: 'x' } })
    expect(seen).toEqual(['probe: it is junk', 'probe: changed the topic to new, the payload'])
    expect(broker.counters.drops.hook).toBe(1)
  })

  it('changes nothing unless it returns the change', async () => {
    const { url } = await startWithPlugin(onTopic('a', (message) => void message.payload.fill(0)))
    expect((await send(url, ['a'])).messages[0].payload).toBe('hi')
  })

  it('runs by priority, then in the order of the config, and each sees the last change', async () => {
    const append = (text, priority) => (hub) =>
      hub.hooks.add('message.publish', ({ payload }) => ({ value: { payload: `${payload} ${text}` } }), { priority })
    const plugins = [pluginOf('c', append('c', 5)), pluginOf('b', append('b')), pluginOf('a', append('a', -1))]
    const { url, hub } = await startHub({ plugins: [...plugins, pluginOf('d', append('d', 5))] })
    await hub.plugins.load('c')
    expect((await send(url, [])).messages[0].payload).toBe('hi a b c d')
    expect(hub.plugins.namesFor('message.publish')).toEqual(['a', 'b', 'c', 'd'])
  })

  it.each([
    { topic: 'a/#' },
    { topic: '' },
    { topic: 'a\0b' },
    { topic: '$SYS/brokers' },
    { topic: 7 },
    { qos: 3 },
    { payload: { not: 'bytes' } },
    { properties: { responseTopic: 'a/+' } },
    'only a payload',
  ])('drops a message that is rewritten to %j', async (value) => {
    const { url, broker } = await startWithPlugin(onTopic('a', () => ({ value })))
    const seen = interceptionsOf(broker)
    expect(topicsOf(await send(url, ['a']))).toEqual(['end'])
    expect(seen).toEqual([expect.stringContaining('probe: its rewrite is not valid')])
  })

  it.each([
    ['throws', () => JSON.parse('{')],
    ['rejects', () => Promise.reject(new Error('late'))],
    ['returns a promise', async () => ({ stop: 'too late' })],
    [
      'throws what has no text',
      () => {
        throw Object.create(null)
      },
    ],
  ])('is skipped, counted and logged if it %s', async (_name, callback) => {
    const { url, hub, logged } = await startWithPlugin(onTopic('a', callback))
    expect(topicsOf(await send(url, ['a', 'a']))).toEqual(['a', 'a', 'end'])
    expect(hub.plugins.list()[0].errors).toBe(2)
    expect(logged.join('')).toMatch(/a plugin failed.*plugin=probe.*message\.publish/)
  })

  it('sees wills', async () => {
    const { url } = await startWithPlugin(onTopic('will', ({ from }) => ({ value: { payload: from.kind } })))
    const reader = await send(url, [])
    ;(await connectClient(url, { will: { topic: 'will', payload: 'gone' } })).stream.destroy()
    await eventually(() => expect(reader.messages.at(-1)).toMatchObject({ topic: 'will', payload: 'will' }))
  })
})

describe('hooks that watch', () => {
  const WATCHERS = [
    'client.connected',
    'client.refused',
    'client.disconnected',
    'session.created',
    'session.subscribed',
    'session.unsubscribed',
    'session.terminated',
    'message.delivered',
    'message.acked',
    'message.dropped',
  ]
  const watchAll = (callback) => (hub) => {
    for (const name of WATCHERS) hub.hooks.add(name, (argument) => callback(name, argument))
  }

  async function liveOnce({ url, broker }) {
    const client = await connectClient(url, { ...V5, clientId: 'c' })
    await client.subscribeAsync('a', { qos: 1 })
    await client.publishAsync('a', 'hi', { qos: 2 })
    await eventually(() => expect(client.messages).toHaveLength(1))
    await eventually(() => expect(broker.sessions.get('c').deliveryQueue.inflight.sentCount).toBe(0))
    await expect(client.publishAsync('$SYS/x', '', { qos: 1 })).rejects.toThrow('Not authorized')
    await client.unsubscribeAsync('a')
    await client.endAsync()
    await eventually(() => expect(broker.sessions.size).toBe(0))
    await expect(connectClient(url, { clientId: 'r', will: { topic: '$SYS/x', payload: '' } })).rejects.toThrow()
  }

  it("report a client's life cycle in order", async () => {
    const calls = []
    await liveOnce(await startWithPlugin(watchAll((name, argument) => calls.push([name, argument]))))
    const delivery = { clientId: 'c', qos: 1, message: { topic: 'a', payload: Buffer.from('hi'), qos: 2 } }
    expect(calls).toMatchObject([
      ['session.created', { clientId: 'c' }],
      ['client.connected', { clientId: 'c', address: '127.0.0.1', protocol: '5.0', resumed: false }],
      ['session.subscribed', { clientId: 'c', filter: 'a', qos: 1 }],
      ['message.delivered', delivery],
      ['message.acked', { ...delivery, reasonCode: 0 }],
      ['message.dropped', { reason: 'denied', count: 1, message: { topic: '$SYS/x' } }],
      ['session.unsubscribed', { filter: 'a' }],
      ['client.disconnected', { clientId: 'c', code: 'disconnect' }],
      ['session.terminated', { clientId: 'c', reason: 'disconnected' }],
      ['client.refused', { clientId: 'r', code: 'will-denied' }],
    ])
  })

  it.each([
    ['throw', () => JSON.parse('{')],
    ['reject', async () => JSON.parse('{')],
  ])('harm nobody if they %s', async (_name, callback) => {
    const started = await startWithPlugin(watchAll(callback))
    await liveOnce(started)
    await eventually(() => expect(started.hub.plugins.list()[0].errors).toBe(WATCHERS.length))
  })

  it('skip the later ones after a stop', async () => {
    const calls = []
    const { url } = await startWithPlugin(({ hooks }) => {
      hooks.add('client.connected', () => calls.push('second'), { priority: 1 })
      hooks.add('client.connected', () => calls.push('first') && { stop: 'enough' })
    })
    await connectClient(url)
    expect(calls).toEqual(['first'])
  })
})

it('leaves nothing in the broker for a hook that is removed', async () => {
  const { broker, plugin } = await startWithPlugin()
  const { hooks, events } = broker
  const used = () => [
    ...[hooks.authenticate, hooks.authorizePublish, hooks.publish, hooks.subscribe, hooks.unsubscribe].map(Boolean),
    events.sent.heard,
    events.acknowledged.heard,
  ]
  expect(used()).not.toContain(true)
  const names = ['client.authenticate', 'client.authorize', 'client.unsubscribe', 'message.publish', 'message.acked']
  const removers = names.map((name) => plugin.hooks.add(name, () => {}))
  expect(used()).not.toContain(false)
  for (const remove of removers) remove()
  expect(used()).not.toContain(true)
})

it("serves a plugin's many subscriptions with one listener, which is removed with the last of them", async () => {
  const { plugin, broker } = await startWithPlugin()
  const heard = []
  const stops = await Promise.all(['a', 'b', 'c'].map((name) => plugin.subscribe(name, () => heard.push(name))))
  stops[0]()
  for (const topic of ['a', 'b']) await plugin.publish({ topic })
  expect(heard).toEqual(['b'])
  expect(broker.events.sent.listeners).toHaveLength(1)
  for (const stop of stops) stop()
  expect(broker.events.sent.heard).toBe(false)
})
