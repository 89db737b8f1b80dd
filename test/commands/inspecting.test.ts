import { readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { load } from 'js-yaml'
import { describe, expect, test } from 'vitest'
import { configFrom } from '../../src/config/load.js'
import { startWithPlugin } from '../plugins/support.js'
import { apiOf } from '../support/api.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { startHub, startServe } from '../support/hub.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'

const jsonOf = async (...args) => JSON.parse((await hubctl([...args, '--json'])).stdout)

describe('sessions queue', () => {
  async function startWithAbsent(config = {}) {
    const started = await startHub(config)
    const dash = await connect(started.port, persistent('dash'))
    await dash.subscribe('#', 2)
    dash.disconnect()
    await dash.closed()
    return { ...started, sensor: await connect(started.port, { clientId: 'sensor' }) }
  }

  test('lists what is in flight and what waits, decoded, and changes nothing', async () => {
    const { port, sensor } = await startWithAbsent({ payloads: [{ topic: 'cbor', format: 'cbor' }] })
    await sensor.publish('a', 'first\x1b[2J')
    await sensor.publish('cbor', Buffer.from('a1617401', 'hex'))
    await sensor.publish('big', 'x'.repeat(5000))
    const dash = await connect(port, persistent('dash', { properties: { receiveMaximum: 1 } }))
    const [first] = await dash.take(1)
    expect(await jsonOf('sessions', 'queue', 'dash')).toMatchObject([
      { state: 'in-flight', topic: 'a', awaits: 'PUBACK', packetId: first.messageId, from: { clientId: 'sensor' } },
      { state: 'waiting', topic: 'cbor', format: 'cbor', decoded: { t: 1 } },
      { state: 'waiting', topic: 'big', size: 5000, preview: expect.any(String) },
    ])
    expect(await jsonOf('sessions', 'queue', 'dash', 'big', '--full')).toMatchObject([{ payload: 'x'.repeat(5000) }])
    const { stdout, stderr } = await hubctl(['sessions', 'queue', 'dash', '--limit', '1'])
    expect(stdout).toMatch(/no PUBACK for .* sensor +a +1 .*first\\u001b/)
    expect(stderr).toContain('Only the first 1 are shown')
    await dash.acknowledge(first)
    expect((await dash.receive(2)).map(({ topic }) => topic)).toEqual(['cbor', 'big'])
    expect(await hubctl(['sessions', 'queue', 'nobody'])).toMatchObject({ code: 1, stdout: '' })
  })

  test('a purge needs a yes, takes only what matches, also from the disk, and lasts', async () => {
    const first = await startWithAbsent()
    for (const topic of ['keep', 'camera/1']) await first.sensor.publishAll(topic, numbers(1500))
    const second = await first.restart()
    expect(await hubctl(['sessions', 'queue', 'dash', 'camera/#', '--purge'])).toMatchObject({ code: 1 })
    expect(await apiOf(second).all('sessions.queue', { clientId: 'dash' })).toHaveLength(3000)
    expect(await jsonOf('sessions', 'queue', 'dash', 'camera/#', '--purge', '--yes')).toEqual({ purged: 1500, kept: 0 })
    const third = await second.restart()
    const dash = await connect(third.port, persistent('dash'))
    expect(texts(await dash.receive(1500))).toEqual(numbers(1500))
    await dash.expectNothing()
    expect(await apiOf(third).all('dead-letters.list', {})).toEqual([])
  })

  test('a purge keeps a QoS 2 exchange that has begun', async () => {
    const started = await startWithAbsent()
    for (const text of ['begun', 'waiting']) await started.sensor.publish('t', text, { qos: 2 })
    const dash = await connect(started.port, persistent('dash', { properties: { receiveMaximum: 1 } }))
    await dash.take(1)
    dash.disconnect()
    await dash.closed()
    expect(await apiOf(started).call('sessions.purge', { clientId: 'dash' })).toEqual({ purged: 1, kept: 1 })
    expect(await jsonOf('sessions', 'queue', 'dash')).toMatchObject([{ state: 'resend', payload: 'begun' }])
  })
})

describe('config show', () => {
  test('prints a config that means the same as the running one', async () => {
    const { hub } = await startHub({
      anonymous: { permissions: [{ action: 'pub', permit: ['a/#'], deny: ['a/b'] }] },
      subscriptions: [{ source: { topic: 'a/+' }, target: { topic: 'b/{1}', qos: 1 } }],
      sessions: { expiry: '36h' },
      listen: [
        'tcp://127.0.0.1:0',
        { url: 'ws://127.0.0.1:0', realm: 'lobby', proxies: ['10.0.0.5/32'], connections: 5 },
      ],
      realms: [{ name: 'lobby', anonymous: { permissions: [{ action: 'sub', permit: ['news'] }] } }],
      roles: { device: { permissions: [{ action: 'pub', permit: ['dev/%u/#'] }] } },
      recorder: { max: '64MiB', exclude: ['secret/#'] },
      payloads: [{ topic: 'meters/#', format: 'cbor' }],
      message: { length: { max: '3MiB' } },
      bridges: [{ name: 'up', url: 'tcp://127.0.0.1:1', protocol: '3.1.1', out: [{ topic: 'b/#' }] }],
    })
    const withoutLines = (config) => JSON.parse(JSON.stringify(config))
    expect(withoutLines(configFrom(load((await hubctl(['config', 'show'])).stdout)))).toEqual(withoutLines(hub.config))
    expect((await hubctl(['config', 'show', 'message.length.max'])).stdout).toBe('3MiB\n')
    expect(await hubctl(['config', 'show', 'limits.nonsense'])).toMatchObject({ code: 1, stdout: '' })
  })

  test('hides every secret', async () => {
    await startHub({
      principals: [{ username: 'ann', password: 's3cret-1', permissions: [] }],
      api: { listen: 'http://127.0.0.1:0', tokens: ['s3cret-2-long-enough-for-a-token'] },
      roles: { device: { permissions: [] } },
      jwt: { secret: 's3cret-5-long-enough-for-signing-tokens', role: 'device' },
      bridges: [
        {
          name: 'up',
          url: 'ws://127.0.0.1:1/mqtt?key=s3cret-3',
          username: 'me',
          password: 's3cret-4',
          out: [{ topic: 't' }],
        },
      ],
    })
    const { stdout } = await hubctl(['config', 'show'])
    expect(stdout).toContain('username: ann')
    expect(stdout).not.toContain('s3cret')
  })
})

describe('debug', () => {
  test("writes V8's files for this user alone, and never over an existing file", async () => {
    await startServe()
    const [profile, heap] = ['a.cpuprofile', 'a.heapsnapshot'].map((name) => join(tempFolder(), name))
    expect(await hubctl(['debug', 'profile', profile, '--for', '50ms'])).toMatchObject({ code: 0 })
    expect(JSON.parse(readFileSync(profile, 'utf8')).nodes[0].callFrame.functionName).toBe('(root)')
    expect(await hubctl(['debug', 'heap', heap, '--force'])).toMatchObject({ code: 0 })
    expect(JSON.parse(readFileSync(heap, 'utf8')).strings).toContain('Broker')
    for (const file of [profile, heap]) expect(statSync(file).mode & 0o777).toBe(0o600)
    expect(await hubctl(['debug', 'heap', profile])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('exists'),
    })
  })

  test('is refused over HTTP, whatever the token', async () => {
    const token = 'a-token-that-is-long-enough-to-pass'
    const { hub } = await startHub({ api: { listen: 'http://127.0.0.1:0', tokens: [token] } })
    for (const path of ['/v1/debug/heap', '/v1/call/debug.heap', '/v1/debug/profile']) {
      const answer = await fetch(hub.api.url + path, { method: 'POST', headers: { authorization: `Bearer ${token}` } })
      expect(answer.status).toBe(403)
    }
  })
})

test("plugins call runs a plugin's operation, until the plugin is unloaded", async () => {
  await startWithPlugin((hub) => {
    hub.operations.add('echo', async (words) => ({ words }), { summary: 'Say it back' })
    hub.operations.add('fail', () => Promise.reject(new Error('no luck')))
  })
  expect(await jsonOf('plugins', 'call', 'probe', 'echo', 'a', 'b c')).toEqual({ words: ['a', 'b c'] })
  expect((await hubctl(['plugins', 'list'])).stdout).toContain('hubctl plugins call probe echo  Say it back')
  const failure = (text) => ({ code: 1, stdout: '', stderr: expect.stringContaining(text) })
  expect(await hubctl(['plugins', 'call', 'probe', 'fail'])).toMatchObject(failure('no luck'))
  expect(await hubctl(['plugins', 'call', 'probe', 'other'])).toMatchObject(failure('It has: echo, fail'))
  await hubctl(['plugins', 'unload', 'probe'])
  expect(await hubctl(['plugins', 'call', 'probe', 'echo'])).toMatchObject(failure('not loaded'))
})
