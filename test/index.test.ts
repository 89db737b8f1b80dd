import { existsSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, it, onTestFinished, vi } from 'vitest'
import { ConfigError, createHub } from '../src/index.js'
import { login, startEmbedded, topicsOf, user } from './plugins/support.js'
import { ROOT, startProgram, tempFolder } from './support/cli.js'
import { connectClient, eventually } from './support/hub.js'

const KEPT = { topic: 'kept', payload: 'x', qos: 1, retain: true }

it('keeps hubs apart, and forgets their data unless given a folder', async () => {
  const storage = { dir: tempFolder() }
  const hubs = [await startEmbedded(), await startEmbedded(), await startEmbedded({ storage })]
  expect(new Set(hubs.map(({ url }) => url)).size).toBe(3)
  const retained = () => hubs.map((hub) => hub.metrics().stats['retained/count'])
  for (const hub of [hubs[0], hubs[2]]) await hub.publish(KEPT)
  expect(retained()).toEqual([1, 0, 1])
  for (const hub of hubs) await hub.stop().then(hub.start)
  expect(retained()).toEqual([0, 0, 1])
})

it('applies hooks from the first client on, and publishes and subscribes', async () => {
  const hub = createHub()
  onTestFinished(() => hub.stop())
  const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['#'] }))
  hub.hooks.add('client.authenticate', ({ username }) => (username ? { value: { permissions } } : { stop: 'no name' }))
  expect(() => hub.publish(KEPT)).toThrow('not running')
  await hub.start()
  await expect(hub.start()).rejects.toThrow('running already')
  await expect(connectClient(hub.url)).rejects.toThrow()
  const client = await connectClient(hub.url, login('u'))
  await client.subscribeAsync('answer')
  await hub.subscribe('question', () => hub.publish({ topic: 'answer' }))
  await client.publishAsync('question', '')
  await eventually(() => expect(topicsOf(client)).toEqual(['answer']))
})

it('leaves nothing of an earlier start on its hooks', async () => {
  const hub = await startEmbedded()
  await hub.stop().then(hub.start)
  const written = vi.spyOn(process.stderr, 'write').mockReturnValue(true)
  onTestFinished(() => written.mockRestore())
  hub.hooks.add('message.publish', () => JSON.parse('{'))
  await hub.publish({ topic: 'a' })
  expect(written.mock.calls.filter(([line]) => line.includes('a plugin failed'))).toHaveLength(1)
})

it('reloads an object, and refuses a bad one', async () => {
  const hub = await startEmbedded()
  expect(await hub.reload({ principals: [user('u')] })).toEqual({ changed: ['user u added'], needsRestart: [] })
  await expect(hub.reload({ principls: [] })).rejects.toThrow(ConfigError)
  await expect(connectClient(hub.url)).rejects.toThrow()
  await connectClient(hub.url, login('u'))
})

it('runs and reloads a config file', async () => {
  const folder = tempFolder()
  const file = join(folder, 'hubctl.yml')
  const base = `listen: ['tcp://127.0.0.1:0']\nstorage: {dir: '${folder}/data'}\nlogger: {level: error}\n`
  writeFileSync(file, base)
  const hub = await startEmbedded(file)
  writeFileSync(file, `${base}limits: {subscriptions: 1}`)
  expect((await hub.reload()).changed).toEqual(['limits changed'])
  writeFileSync(file, '')
  await expect(hub.reload()).rejects.toThrow('is empty')
  await hub.stop()
  expect(existsSync(join(folder, 'data'))).toBe(true)
})

it('serves a program that imports the package, which then exits by itself and leaves nothing', async () => {
  const [cwd, temp] = [tempFolder(), tempFolder()]
  mkdirSync(join(cwd, 'node_modules'))
  symlinkSync(ROOT, join(cwd, 'node_modules/hubctl'))
  const program = `
    import { createHub } from 'hubctl'
    const hub = await createHub().start()
    await createHub({ listen: hub.addresses }).start().catch(() => console.log('port taken'))
    await hub.subscribe('#', ({ payload }) => console.log(String(payload)))
    await hub.publish({ topic: 'a', payload: 'hello', qos: 1, retain: true })
    await hub.stop()`
  const { done } = startProgram(process.execPath, ['--input-type=module', '-e', program], {
    cwd,
    env: { TMPDIR: temp },
  })
  const { code, stdout, stderr } = await done
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  expect(stdout).toMatch(/^port taken\nhello\n/)
  expect(readdirSync(temp)).toEqual([])
})
