import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { configFrom } from '../../../src/config/load.js'
import { readDatabase } from '../../../src/config/mosquitto/database/database.js'
import { UserError } from '../../../src/text/user-error.js'
import { importData } from '../../../src/ui/tasks/mosquitto/import-data.js'
import { startMosquitto } from '../../bridge/support.js'
import { user } from '../../plugins/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl, startHubctl, tempFolder } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { canMount, smallDisk } from '../../support/small-disk.js'
import { writeFiles } from '../support.js'
import { AS_THIS_USER, runMosquitto } from './support.js'

const SAVING = ['persistence true', 'max_inflight_messages 20']
const RUNS = Number(process.env.FUZZ_RUNS ?? 3000)
const seed = Number(process.env.FUZZ_SEED ?? 1)

/** Runs `fill` against Mosquitto, stops it, and returns the file that it wrote. */
async function databaseAfter(fill, settings = []) {
  const mosquitto = await startMosquitto({ settings: [...SAVING, ...settings] })
  await fill(mosquitto.port)
  mosquitto.child.kill('SIGTERM')
  await mosquitto.done
  return join(mosquitto.folder, 'mosquitto.db')
}

async function startFrom(file, input = {}) {
  const folder = tempFolder()
  const imported = await importData(file, configFrom({ ...input, storage: { dir: join(folder, 'data') } }))
  return { imported, ...(await startHub(input, { folder })) }
}

async function leave(client) {
  client.disconnect()
  await client.closed()
}

async function subscribeAndLeave(port, options, filter, qos = 1, more = {}) {
  const client = await connect(port, options)
  await client.subscribe(filter, qos, more)
  await leave(client)
}

const PROPERTIES = {
  contentType: 'text/plain',
  responseTopic: 'reply',
  correlationData: Buffer.from([0, 255]),
  userProperties: { unit: '°C' },
}

async function everyKindOfState(port) {
  await subscribeAndLeave(port, persistent('new'), 'a/#', 2, {
    nl: true,
    rap: true,
    properties: { subscriptionIdentifier: 7 },
  })
  await subscribeAndLeave(port, persistent('old', { version: 4 }), 'a/+')
  const sensor = await connect(port, { clientId: 'sensor' })
  await sensor.publish('a/first', Buffer.from([0, 1, 254]), {
    qos: 2,
    retain: true,
    properties: { ...PROPERTIES, messageExpiryInterval: 3600 },
  })
  await sensor.publishAll('a/n', numbers(50))
  await sensor.publish('/only/retained', 'kept', { retain: true })
}

describe.skipIf(lacks('mosquitto'))('the data of a real Mosquitto', () => {
  it('sessions, subscriptions, queues and retained messages carry on', async () => {
    const { port, imported, ...started } = await startFrom(await databaseAfter(everyKindOfState))
    expect(imported).toMatchObject({ sessions: 2, subscriptions: 2, queued: 102, retained: 2, findings: [] })
    const modern = await connect(port, persistent('new'))
    const old = await connect(port, persistent('old', { version: 4 }))
    expect([modern.connack.sessionPresent, old.connack.sessionPresent]).toEqual([true, true])
    const [first, ...rest] = await modern.receive(51)
    expect(first).toMatchObject({ payload: Buffer.from([0, 1, 254]), qos: 2, retain: true, properties: PROPERTIES })
    expect(first.properties.subscriptionIdentifier).toBe(7)
    expect(first.properties.messageExpiryInterval).toBeGreaterThan(3000)
    expect(texts(rest)).toEqual(numbers(50))
    expect(texts((await old.receive(51)).slice(1))).toEqual(numbers(50))
    await modern.publish('a/own', 'x')
    expect(await old.receive()).toMatchObject([{ topic: 'a/own' }])
    await modern.expectNothing()
    expect(await apiOf(started).all('retained.list', {})).toMatchObject([
      { topic: '/only/retained', payload: 'kept', from: { clientId: 'sensor' } },
      { topic: 'a/first', qos: 2 },
    ])
  })

  it('init --from-mosquitto takes it, but not while Mosquitto runs', async () => {
    const folder = tempFolder()
    const mosquitto = await startMosquitto({ folder, settings: [...SAVING, `persistence_location ${folder}/`] })
    const init = (name) => hubctl(['init', name, '--from-mosquitto', 'mosquitto.conf'], { cwd: folder })
    expect(await init('early.yml')).toMatchObject({ code: 1, stderr: expect.stringContaining('Stop Mosquitto') })
    mosquitto.child.kill('SIGUSR1')
    await eventually(() => expect(readdirSync(folder)).toContain('mosquitto.db'))
    await everyKindOfState(mosquitto.port)
    expect(await init('trial.yml')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Stop Mosquitto. Then delete trial.yml'),
    })
    mosquitto.child.kill('SIGTERM')
    await mosquitto.done
    expect(await init('hubctl.yml')).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('2 sessions, 2 subscriptions, 102 queued and 2 retained messages'),
    })
    const { output } = startHubctl(['serve'], { cwd: folder })
    await eventually(() => expect(output.stderr).toContain('in another terminal'))
    const old = await connect(mosquitto.port, persistent('old', { version: 4 }))
    expect(texts((await old.receive(51)).slice(1))).toEqual(numbers(50))
  })

  it('init sees a Mosquitto that runs on a Unix socket alone', async () => {
    const path = writeFiles({})
    writeFileSync(
      path('mosquitto.conf'),
      `${AS_THIS_USER}\nlistener 0 ${path('m.sock')}\nallow_anonymous true\npersistence true\n`,
    )
    await runMosquitto(path)
    expect(await hubctl(['init', '--from-mosquitto', 'mosquitto.conf'], { cwd: path() })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('m.sock is still in use'),
    })
  })

  it('a message that many sessions wait for is stored once', async () => {
    const file = await databaseAfter(async (port) => {
      for (const id of numbers(20)) await subscribeAndLeave(port, persistent(id), 't')
      await (await connect(port)).publishAll('t', Array(10).fill('x'.repeat(10_000)))
    })
    const { broker, imported } = await startFrom(file)
    expect(imported.queued).toBe(200)
    expect(broker.quota.storedBytes).toBeLessThan(200_000)
  })

  it('each QoS 2 exchange goes on from where it was, and nothing comes twice', async () => {
    let sent: { messageId: number }[] = []
    const file = await databaseAfter(async (port) => {
      const reader = await connect(port, persistent('reader', { version: 4 }))
      await reader.subscribe('t', 2)
      const writer = await connect(port, persistent('writer', { version: 4 }))
      for (const text of ['released', 'sent']) await writer.publish('t', text, { qos: 2 })
      sent = await reader.take(2)
      reader.send({ cmd: 'pubrec', messageId: sent[0].messageId })
      await reader.next('pubrel')
      writer.send({ cmd: 'publish', topic: 't', payload: 'held', qos: 2, messageId: 99 })
      await writer.next('pubrec')
    })
    const { port } = await startFrom(file)
    const writer = await connect(port, persistent('writer', { version: 4 }))
    writer.send({ cmd: 'publish', topic: 't', payload: 'held', qos: 2, messageId: 99, dup: true })
    await writer.next('pubrec')
    const reader = await connect(port, persistent('reader', { version: 4 }))
    expect(await reader.next('pubrel')).toMatchObject({ messageId: sent[0].messageId })
    expect(await reader.take(2)).toMatchObject([
      { text: 'sent', messageId: sent[1].messageId, dup: true },
      { text: 'held' },
    ])
    await reader.expectNothing()
  })

  it('a session stays with its user, also where Mosquitto wrote a stray name', async () => {
    const owners = ['ann', undefined, undefined, 'bob', 'gone']
    const loginOf = (index, username = owners[index]) =>
      persistent(`c${index}`, { version: 4, ...(username && { username, password: 'secret' }) })
    const file = await databaseAfter(async (port) => {
      for (const index of owners.keys()) await subscribeAndLeave(port, loginOf(index), 't')
      await (await connect(port)).publish('t', 'for all')
    })
    const { port, imported } = await startFrom(file, {
      principals: ['ann', 'bob'].map((name) => user(name, [], ['t'])),
      anonymous: { permissions: [{ action: 'sub', permit: ['t'] }] },
      access: { ownedClientId: 'take-over' },
    })
    expect(imported.findings).toMatchObject([{ severity: 'warning', message: expect.stringMatching(/: c4$/) }])
    for (const index of [0, 1, 2])
      expect(texts(await (await connect(port, loginOf(index))).receive())).toEqual(['for all'])
    const stranger = await connect(port, loginOf(3, 'ann'))
    expect(stranger.connack.sessionPresent).toBe(false)
    await stranger.expectNothing()
  })

  it("a bridge's backlog reaches the other broker", async () => {
    const settings = [
      'connection up',
      'address 127.0.0.1:1',
      'remote_clientid site',
      'notifications false',
      'topic up/# out 1',
    ]
    const file = await databaseAfter(async (port) => (await connect(port)).publishAll('up/n', numbers(30)), settings)
    const cloud = await startHub()
    const reader = await connect(cloud.port)
    await reader.subscribe('up/#')
    await startFrom(file, {
      bridges: [{ name: 'up', url: cloud.url, clientId: 'site', out: [{ topic: 'up/#', qos: 1 }] }],
    })
    expect(texts(await reader.receive(30))).toEqual(numbers(30))
  })

  it('a cut file gives what is whole and an error, and no folder with data is touched', async () => {
    const file = await databaseAfter(everyKindOfState)
    writeFileSync(file, readFileSync(file).subarray(0, -3))
    const { imported, hub } = await startFrom(file)
    expect(imported).toMatchObject({
      queued: 102,
      retained: 1,
      findings: [{ severity: 'error', message: expect.stringContaining('ends inside') }],
    })
    await expect(importData(file, hub.config)).rejects.toThrow('holds data already')
    const folder = tempFolder()
    writeFileSync(file, 'listener 1883\n'.repeat(5))
    await expect(importData(file, configFrom({ storage: { dir: join(folder, 'data') } }))).rejects.toThrow(
      'not a database',
    )
    expect(readdirSync(folder)).toEqual([])
  })

  it.skipIf(!canMount)('a full disk leaves no folder behind', async () => {
    const file = await databaseAfter(async (port) => {
      await subscribeAndLeave(port, persistent('away'), 't')
      await (await connect(port)).publishAll('t', Array(200).fill('x'.repeat(100_000)))
    })
    const disk = await smallDisk(8 * 2 ** 20)
    await expect(importData(file, configFrom({ storage: { dir: disk.data } }))).rejects.toBeInstanceOf(UserError)
    expect(readdirSync(disk.folder)).toEqual([])
  })

  it('a mutated file is read, in any format, or refused with a reason; what is read loads', async () => {
    const file = await databaseAfter(everyKindOfState)
    const original = readFileSync(file)
    const edit = fc.tuple(fc.nat(original.length - 1), fc.oneof(fc.constantFrom(0, 1, 35, 255), fc.nat(255)))
    const mutated = fc
      .tuple(fc.array(edit, { minLength: 1, maxLength: 30, size: 'max' }), fc.constantFrom(6, 6, 6, 5, 4, 3))
      .map(([edits, format]) => {
        const bytes = Buffer.from(original)
        bytes[22] = format
        for (const [at, value] of edits) bytes[at] = value
        return bytes
      })
    const orRefusal = (error) => void expect(error).toBeInstanceOf(UserError)
    const read = async (bytes) => readDatabase(bytes)
    await fc.assert(
      fc.asyncProperty(mutated, (bytes) => read(bytes).then(() => {}, orRefusal)),
      { seed, numRuns: RUNS },
    )
    const loads = fc.asyncProperty(mutated, async (bytes) => {
      writeFileSync(file, bytes)
      await startFrom(file).then(
        ({ hub }) => hub.stop(),
        (error) => expect(error.message).toMatch(/^Cannot import/),
      )
    })
    await fc.assert(loads, { seed, numRuns: RUNS / 150, endOnFailure: true })
  })
})
