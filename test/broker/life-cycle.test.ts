import { rmSync, writeFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { route } from '../protocol/delivery/routes.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { attempt, connect, open, persistent, texts, topics } from '../support/raw-client.js'
import { KIB, padded, park } from './support.js'

const user = (username, permit, password = 'pw') => ({
  username,
  password,
  permissions: ['pub', 'sub'].map((action) => ({ action, permit })),
})
const as = (username) => ({ username, password: 'pw' })
const annMay = (...permit) => ({ principals: [user('ann', permit), user('root', ['#'])] })

describe('reload', () => {
  test('with nothing changed, nobody is disconnected', async () => {
    const { port, reload } = await startHub(annMay('#'))
    const client = await connect(port, as('ann'))
    expect(await reload(annMay('#'))).toMatchObject({ changed: [], needsRestart: [] })
    await client.expectNothing()
  })

  test('removing a permit stops live, queued and unacknowledged messages at once, and restoring it resumes delivery', async () => {
    const { port, reload } = await startHub(annMay('#'))
    const options = persistent('s', { ...as('ann'), properties: { receiveMaximum: 1 } })
    const [ann, root] = [await connect(port, options), await connect(port, as('root'))]
    await ann.subscribe('+')
    for (const text of ['in flight', 'queued']) await root.publish('lost', text)
    await ann.take(1)
    await reload(annMay('kept'))
    expect((await ann.publish('lost', 'denied')).reasonCode).toBe(0x87)
    for (const topic of ['lost', 'kept']) await root.publish(topic, 'live')
    const resumed = await connect(port, options)
    expect(topics(await resumed.receive())).toEqual(['kept'])
    await reload(annMay('#'))
    await root.publish('lost', 'again')
    expect(texts(await resumed.receive())).toEqual(['again'])
  })

  test('a permit lost over a restart stops queued messages too', async () => {
    const first = await startHub(annMay('#'))
    await park(first.port, 's', '+', as('ann'))
    const root = await connect(first.port, as('root'))
    for (const topic of ['lost', 'kept']) await root.publish(topic, 'x')
    const { port } = await first.restart(annMay('kept'))
    expect(topics(await (await connect(port, persistent('s', as('ann')))).receive())).toEqual(['kept'])
  })

  test.each([
    ['left the config', []],
    ['has a new password', [user('ann', ['#'], 'new')]],
  ])('a user who %s is disconnected', async (_name, changed) => {
    const { port, reload } = await startHub(annMay('#'))
    const [ann, root] = [await connect(port, as('ann')), await connect(port, as('root'))]
    await reload({ principals: [...changed, user('root', ['#'])] })
    expect(await ann.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x87 }])
    await root.expectNothing()
  })

  test('another user can take the client id of a removed user, but gets none of its messages', async () => {
    const { port, reload } = await startHub(annMay('#'))
    await park(port, 's', 't', as('ann'))
    await (await connect(port, as('root'))).publish('t', 'for ann')
    await reload({ principals: [user('root', ['#'])] })
    const successor = await connect(port, persistent('s', as('root')))
    expect(successor.connack.sessionPresent).toBe(false)
    await successor.expectNothing()
  })

  test('routes change for live sessions', async () => {
    const { port, reload } = await startHub({ subscriptions: [route('t', 'old')] })
    const client = await connect(port)
    await client.subscribe('+')
    await reload({ subscriptions: [route('t', 'new')] })
    await client.publish('t', 'x')
    expect(topics(await client.receive(2))).toEqual(['t', 'new'])
    await client.expectNothing()
  })

  test('SIGHUP reads the file again, and a bad or missing one changes nothing', async () => {
    const { child, output, port, file, writeConfig } = await startServe(annMay('old'))
    const ann = await connect(port, as('ann'))
    const denied = async (topic) => (await ann.publish(topic, 'x')).reasonCode === 0x87
    for (const [change, logged, permitted] of [
      [() => writeFileSync(file, 'principals: ['), 'reload refused', 'old'],
      [() => rmSync(file), 'reload refused', 'old'],
      [() => writeConfig(annMay('new')), 'config reloaded', 'new'],
    ]) {
      output.stderr = ''
      change()
      child.kill('SIGHUP')
      await eventually(() => expect(output.stderr).toContain(logged))
      expect([await denied('old'), await denied('new')]).toEqual([permitted !== 'old', permitted !== 'new'])
    }
  })
})

describe('shutdown', () => {
  test('wills are published, then 5.0 clients get a DISCONNECT with the reason', async () => {
    const { hub, port } = await startHub()
    const watcher = await connect(port)
    await watcher.subscribe('status', 0)
    const old = await connect(port, { version: 4, will: { topic: 'status', payload: 'gone' } })
    await hub.stop()
    expect(await watcher.closed()).toMatchObject([{ text: 'gone' }, { cmd: 'disconnect', reasonCode: 0x8b }])
    expect(await old.closed()).toEqual([])
    await expect(attempt(port)).rejects.toThrow()
  })

  test('SIGTERM exits 0 though one client is stuck and one is silent, and the backlog is kept', async () => {
    const config = { shutdown: { timeout: '1s' } }
    const { child, done, port, folder } = await startServe(config)
    const stuck = await connect(port, persistent('s'))
    await stuck.subscribe('t')
    stuck.socket.pause()
    await open(port)
    const payloads = padded(150, 100 * KIB)
    await (await connect(port)).publishAll('t', payloads)
    child.kill('SIGTERM')
    expect(await done).toMatchObject({ code: 0 })
    const back = await connect((await startHub(config, { folder })).port, persistent('s'))
    expect((await back.receive(150)).every(({ text }, index) => text === payloads[index])).toBe(true)
  })
})
