import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { MAX_DEPTH } from '../../src/plugins/publisher.js'
import { tempFolder } from '../support/cli.js'
import { connectClient, eventually, startHub } from '../support/hub.js'
import { pluginOf, startWithPlugin, topicsOf, user, V5 } from './support.js'

describe("a plugin's hub", () => {
  it('publishes from inside a hook, after the message that triggered it', async () => {
    const { url } = await startWithPlugin((hub) =>
      hub.hooks.add('message.publish', ({ topic }) => void (topic === 'ping' && hub.publish({ topic: 'pong' }))),
    )
    const client = await connectClient(url)
    await client.subscribeAsync('#')
    await client.publishAsync('ping', '')
    await eventually(() => expect(topicsOf(client)).toEqual(['ping', 'pong']))
  })

  it('stops a hook that triggers itself in a loop', async () => {
    let calls = 0
    const { plugin, hub } = await startWithPlugin((own) =>
      own.hooks.add('message.publish', () => void own.publish({ topic: `again/${calls++}` })),
    )
    await plugin.publish({ topic: 'first' })
    await eventually(() => expect(hub.plugins.list()[0].lastError).toContain('which is a loop'))
    expect(calls).toBe(MAX_DEPTH)
  })

  it('logs a bad publish that nobody awaits, and rejects one that is awaited', async () => {
    const { plugin, logged } = await startWithPlugin((hub) => void hub.publish({ topic: 'a/#' }))
    await eventually(() => expect(logged.join('')).toContain('contains a wildcard'))
    await expect(plugin.publish({ topic: 'a', payload: 1 })).rejects.toThrow('The payload must be')
    await expect(plugin.subscribe('a#', () => {})).rejects.toThrow('The filter has a #')
  })

  it('may publish in its set-up without harm to what is stored', async () => {
    const first = await startHub()
    await (await connectClient(first.url)).publishAsync('old', 'x', { qos: 1, retain: true })
    const plugins = [pluginOf('p', (hub) => hub.publish({ topic: 'new', payload: 'y', retain: true }))]
    const { url } = await (await first.restart({ plugins })).restart({})
    const client = await connectClient(url)
    await client.subscribeAsync('#')
    await eventually(() => expect(topicsOf(client).sort()).toEqual(['new', 'old']))
  })

  it('subscribes, with retained messages and senders, and is no client', async () => {
    const heard = []
    const { url, plugin, broker } = await startWithPlugin((hub) =>
      hub.hooks.add('client.connected', ({ clientId }) => heard.push(`connected ${clientId}`)),
    )
    const client = await connectClient(url, { clientId: 'c' })
    await client.publishAsync('a/kept', 'x', { qos: 1, retain: true })
    const stop = await plugin.subscribe('a/#', ({ topic, from }) => heard.push(`${topic} from ${from.clientId}`))
    await plugin.subscribe('a/#', () => JSON.parse('{'))
    await client.publishAsync('a/live', 'x', { qos: 1 })
    expect(plugin.clients()).toMatchObject([{ clientId: 'c' }])
    stop()
    await client.publishAsync('a/late', 'x', { qos: 1 })
    expect(heard).toEqual(['connected c', 'a/kept from c', 'a/live from c'])
    expect(broker.subscriptions.count).toBe(1)
  })

  it('gets its subscription back if that is disconnected', async () => {
    const heard = []
    const { plugin, broker, skip } = await startWithPlugin((hub) =>
      hub.subscribe('a', ({ topic }) => heard.push(topic)),
    )
    await plugin.kick([...broker.sessions][0].clientId)
    await skip(1000)
    await plugin.publish({ topic: 'a' })
    expect(heard).toEqual(['a'])
  })

  it('kicks from inside a hook, and logs under its name', async () => {
    const { url, logged, plugin } = await startWithPlugin((hub) =>
      hub.hooks.add('message.publish', ({ from }) => {
        hub.log.warn('rude client', { clientId: from.clientId })
        hub.kick(from.clientId, 'it was rude')
      }),
    )
    const client = await connectClient(url, { ...V5, clientId: 'c' })
    client.publish('a', '')
    await eventually(() => expect(client.connected).toBe(false))
    expect(logged.join('')).toMatch(/rude client.*clientId=c plugin=probe[\s\S]*plugin probe kicked it: it was rude/)
    expect(await plugin.kick('c')).toBe(false)
  })

  it('is dead after an unload, which survives a callback that throws or hangs', async () => {
    const calls = []
    const setUp = async (hub) => {
      await hub.subscribe('#', () => calls.push('heard'))
      hub.onUnload(async () => calls.push(await hub.publish({ topic: 'bye' })))
      hub.onUnload(() => JSON.parse('{'))
      hub.onUnload(() => new Promise(() => {}))
    }
    const { hub, broker, plugin } = await startWithPlugin(setUp, { hooks: { timeout: '200ms' } })
    await hub.plugins.unload('probe')
    plugin.hooks.add('message.publish', () => {})
    expect(await plugin.publish({ topic: 'a' })).toEqual({ deliveries: 0, failure: 'refused' })
    expect(calls).toEqual([{ deliveries: 0, failure: 'no-subscribers' }])
    expect([broker.hooks.publish, broker.sessions.size, broker.events.sent.heard]).toEqual([undefined, 0, false])
  })

  it('stores what a hook publishes as the broker stops', async () => {
    const first = await startWithPlugin((hub) =>
      hub.hooks.add('client.disconnected', ({ code }) => hub.publish({ topic: 'gone', payload: code, retain: true })),
    )
    await connectClient(first.url)
    const client = await connectClient((await first.restart({})).url)
    await client.subscribeAsync('gone')
    await eventually(() => expect(client.messages).toMatchObject([{ payload: 'shutdown' }]))
  })
})

describe('loading', () => {
  it('follows a reload, and leaves alone what did not change', async () => {
    const calls = []
    const entry = (name) =>
      pluginOf(name, (hub, { tag = '' }) => {
        calls.push(`+${name}${tag}`)
        hub.onUnload(() => calls.push(`-${name}${tag}`))
      })
    const [same, changed, removed, added, paused] = ['same', 'changed', 'removed', 'added', 'paused'].map(entry)
    const { reload, hub } = await startHub({ plugins: [same, changed, removed, paused] })
    await hub.plugins.unload('paused')
    calls.length = 0
    await reload({ plugins: [same, { ...changed, options: { tag: 2 } }, added, paused] })
    await hub.stop()
    expect(calls).toEqual(['+changed2', '+added', '-changed', '-removed', '-added', '-changed2', '-same'])
  })

  it('refuses the whole of a reload whose plugin fails', async () => {
    const calls = []
    const { reload, hub, url } = await startHub()
    const plugins = [
      pluginOf('good', (own) => own.onUnload(() => calls.push('closed'))),
      pluginOf('bad', (own) => own.hooks.add('message.published', () => {})),
    ]
    await expect(reload({ plugins, principals: [user('u')] })).rejects.toThrow(
      /bad .*There is no hook message.published/,
    )
    expect([calls, hub.plugins.list()]).toEqual([['closed'], []])
    await connectClient(url)
  })

  it('picks up an edited file, and keeps the running one if the edit is broken', async () => {
    const module = join(tempFolder(), 'edited.mjs')
    const write = (text) =>
      writeFileSync(module, `export default (hub) => hub.hooks.add('message.publish', () => ({ stop: ${text} }))`)
    write("'first'")
    const { hub, url, logged } = await startHub({ plugins: [{ module }] })
    write("'second'")
    await hub.plugins.load('edited')
    write('(')
    await expect(hub.plugins.load('edited')).rejects.toThrow('failed to load')
    await (await connectClient(url)).publishAsync('a', '', { qos: 1 })
    expect(logged.join('')).toContain('edited: second')
  })
})
