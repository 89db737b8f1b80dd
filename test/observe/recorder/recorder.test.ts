import { randomBytes } from 'node:crypto'
import { readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { queryObjects } from 'node:v8'
import { constants, inflateRawSync } from 'node:zlib'
import { expect, test } from 'vitest'
import { readFrames } from '../../../src/observe/recorder/format/frames.js'
import { DropCounter } from '../../../src/observe/recorder/write/drop-counter.js'
import { apiOf } from '../../support/api.js'
import { eventually, startHub } from '../../support/hub.js'
import { connectInMemory } from '../../support/memory-wire.js'
import { attempt, connect, numbers, persistent } from '../../support/raw-client.js'
import { login, PRINCIPALS, route, startTrace } from '../trace/support.js'
import { collect, ofType, recorded, segmentsOf, total } from './support.js'

const summary = ({ hub, clock }, query = {}) =>
  collect(hub.recorder.source.summary({ since: 0, until: clock.wall(), ...query }))

/** All that the segment files hold, inflated. */
async function onDisk(running) {
  await recorded(running)
  const inflate = (parts) => inflateRawSync(Buffer.concat(parts), { finishFlush: constants.Z_SYNC_FLUSH })
  const frames = segmentsOf(join(running.folder, 'data')).map((path) => readFrames(readFileSync(path)))
  return frames.map(({ index, traffic }) => `${inflate(index)}${inflate(traffic)}`).join()
}

/** QoS 0 messages in one write. */
function flood(client, topic, count, payload = 'x') {
  const packet = Buffer.concat([
    Buffer.of(0x30, 2 + topic.length + payload.length, 0, topic.length),
    Buffer.from(topic + payload),
  ])
  client.send(Buffer.alloc(count * packet.length, packet))
  return client.ping()
}

/** A clock on which no budget refills unless the test skips time. */
function stoppedClock() {
  const [skipped, now] = [{ monotonic: 0, wall: 0 }, Date.now()]
  const times = { monotonic: () => 1000 + skipped.monotonic, wall: () => now + skipped.wall }
  return { clock: { skipped, ...times, defer: setImmediate, after: setTimeout } }
}

test('says who published each value', async () => {
  const running = await startHub()
  const [scada, bob] = [
    await connect(running.port, { clientId: 'scada' }),
    await connect(running.port, { clientId: 'bob' }),
  ]
  for (const [client, value] of [
    [scada, '50'],
    [bob, '9999'],
    [scada, '50'],
  ])
    await client.publish('pump/7/setpoint', value)
  const again = await running.restart()
  const values = async (query) =>
    ofType(await recorded(again, query), 'message').map(({ from, payload }) => `${from.clientId} ${payload}`)
  expect(await values({ filters: ['pump/7/setpoint'] })).toEqual(['scada 50', 'bob 9999', 'scada 50'])
  expect(await values({ client: 'bob' })).toEqual(['bob 9999'])
})

test('keeps payloads whole up to 4 KiB or if pinned, and otherwise their start', async () => {
  const running = await startHub({ recorder: { pin: ['pinned/#'] } })
  const client = await connect(running.port)
  await client.publishAll('t', ['a'.repeat(4096), 'b'.repeat(4097), 'c'.repeat(200_000), 'd'.repeat(200_000)])
  await client.publishAll('pinned/t', ['e'.repeat(4097), 'f'.repeat(5_000_000)])
  const kept = ofType(await recorded(running), 'message').map(({ size, payload, preview }) => [
    size,
    payload?.length,
    preview,
  ])
  expect(kept).toEqual([
    [4096, 4096, undefined],
    [4097, undefined, 'b'.repeat(256)],
    [200_000, undefined, 'c'.repeat(256)],
    [200_000, undefined, 'd'.repeat(256)],
    [4097, 4097, undefined],
    [5_000_000, 5_000_000, undefined],
  ])
})

test('no password reaches the disk, nor anything of an excluded topic or of its copies', async () => {
  const running = await startHub({
    principals: PRINCIPALS,
    subscriptions: [route('secret/routed', 'open/copy'), route('open/routed', 'secret/copy')],
    recorder: { exclude: ['secret/#'], pin: ['secret/HIDDEN'] },
  })
  await attempt(running.port, login('dash', 'guess', { password: 'HIDDEN' }))
  const reader = await connect(running.port, login('dash', 'reader', persistent('reader')))
  await reader.subscribe('#')
  await reader.hangUp()
  const client = await connect(
    running.port,
    login('dash', 'd', { will: { topic: 'secret/HIDDEN', payload: 'HIDDEN' } }),
  )
  const topics = ['open/a', 'secret/HIDDEN', 'open/a', 'secret/routed', 'open/routed']
  client.send(...topics.map((topic) => client.message(topic, topic === 'open/a' ? 'shown' : 'HIDDEN')))
  await client.publish('secret/HIDDEN', 'HIDDEN', { qos: 0 })
  await client.hangUp()
  const back = await connect(running.port, login('dash', 'reader', persistent('reader')))
  await back.receive(7)
  await back.hangUp()

  expect(await onDisk(running)).toContain('shown')
  expect(await onDisk(running)).not.toMatch(/HIDDEN|s3cret/)
  const lines = await recorded(running)
  expect(ofType(lines, 'message').map(({ topic }) => topic)).toEqual(['open/a', 'open/a'])
  expect(total(lines.filter(({ reason }) => reason === 'excluded'))).toBe(5)
  // Only the routes' trees could have had a message on this topic.
  expect(total(ofType(await recorded(running, { filters: ['open/#'] }), 'gap'))).toBe(2)
})

test('payloads: false keeps all but payloads and properties, from the reload on', async () => {
  const running = await startHub()
  const client = await connect(running.port)
  await client.publish('t', 'before')
  await running.reload({ recorder: { payloads: false } })
  await client.publish('t', 'HIDDEN', { properties: { userProperties: { key: 'HIDDEN' } } })
  const [before, after] = ofType(await recorded(running), 'message')
  expect([before.payload, after.payload, after.preview, after.size]).toEqual(['before', undefined, undefined, 6])
  expect(await onDisk(running)).not.toContain('HIDDEN')
})

test('a flood is thinned and counted, and hides neither a quiet sender nor a pinned topic', async () => {
  const running = await startHub({ recorder: { pin: ['pinned'] } }, stoppedClock())
  const [noisy, quiet] = [
    await connect(running.port, { clientId: 'noisy', version: 4 }),
    await connect(running.port, { version: 4 }),
  ]
  await flood(noisy, 'burst', 20_000)
  expect(ofType(await recorded(running, { filters: ['none'] }), 'gap')).toEqual([])
  await flood(noisy, 'flood', 80_000)
  await flood(quiet, 'quiet', 3)
  await flood(noisy, 'pinned', 100)
  const counted = async (topic) => ofType(await recorded(running, { filters: [topic] }), 'message').length
  const lines = await recorded(running, { filters: ['flood'] })
  const gaps = ofType(lines, 'gap')
  expect(new Set(gaps.map(({ reason, clientId }) => `${reason} ${clientId}`))).toEqual(new Set(['thinned noisy']))
  expect(total(gaps) + ofType(lines, 'message').length).toBe(80_000)
  expect([await counted('quiet'), await counted('pinned')]).toEqual([3, 100])
  expect(ofType(await recorded(running, { filters: ['pinned'] }), 'gap')).toEqual([])
})

test('drops are counted in full, however few of their messages are kept', async () => {
  const running = await startHub({ principals: PRINCIPALS }, stoppedClock())
  const sensor = await connect(running.port, login('sensor', 'a', { version: 4 }))
  await flood(sensor, 'denied', 70_000)
  for (const index of numbers(50)) await flood(sensor, `other/${index}`, 2)
  const drops = ofType(await summary(running), 'drops')
  expect(total(drops)).toBe(70_100)
  expect(drops[0]).toMatchObject({
    side: 'publisher',
    clientId: 'a',
    username: 'sensor',
    code: 'denied',
    topic: 'denied',
  })
  expect(drops.at(-1).manyTopics).toBe(true)
})

test('the drops of very many clients are all counted, in bounded memory', () => {
  const counter = new DropCounter()
  for (const clientId of [...numbers(20_000), ...numbers(20_000)]) {
    if (!counter.repeat(clientId, 'offline', 7, 1, 0))
      counter.add({ type: 'drops', side: 'recipient', clientId, code: 'offline', count: 1 }, 7, 0)
  }
  const lines = []
  counter.flush(0, false, (line) => lines.push(line))
  expect([lines.length, total(lines), lines.at(-1).clientId]).toEqual([8193, 40_000, undefined])
})

test('2,000 devices that fall at once are recorded one by one', async () => {
  const running = await startHub({ logger: { level: 'error' } })
  const will = { topic: 'gone', payload: '' }
  const devices = await Promise.all(
    numbers(2000).map((index) => connectInMemory(running.broker, { clientId: `d${index}`, will })),
  )
  await Promise.all(devices.map((device) => device.hangUp()))
  await eventually(async () => {
    const lines = await recorded(running)
    const counts = ['connected', 'disconnected', 'will', 'message', 'gap'].map((type) => ofType(lines, type).length)
    expect(counts).toEqual([2000, 2000, 2000, 2000, 0])
  })
  const types = (await summary(running, { client: 'd77' })).map(({ type }) => type)
  expect(types).toEqual(['connected', 'disconnected', 'will'])
})

test("records the broker's starts, stops, reloads and alarms, and what operators did", async () => {
  const running = await startHub()
  const client = await connect(running.port, { clientId: 'pest' })
  await apiOf(running).call('clients.kick', { clientId: 'pest' })
  await client.closed()
  await running.reload({ limits: { rate: 5 } })
  await expect(running.hub.reload()).rejects.toThrow()
  running.hub.monitor.alarms.raise('heat', { severity: 'warning', title: 'hot', summary: 'It is hot.' })
  running.hub.monitor.alarms.clear('heat')
  const again = await running.restart({}, 60_000)
  const lines = (await recorded(again)).filter(
    ({ type, id }) => !type.endsWith('connected') && (id ?? 'heat') === 'heat',
  )
  expect(lines).toMatchObject([
    { type: 'broker-started', clean: true, version: expect.stringMatching(/^\d/) },
    { type: 'operation', operation: 'clients.kick', clientId: 'pest', by: 'the control socket' },
    { type: 'reloaded', changed: ['limits changed'] },
    { type: 'reloaded', refused: expect.stringContaining('without a config file') },
    { type: 'alarm', state: 'raised', summary: 'It is hot.' },
    { type: 'alarm', state: 'cleared' },
    { type: 'broker-stopped' },
    { type: 'gap', reason: 'down', time: lines[6].time, until: lines[8].time },
    { type: 'broker-started', clean: true },
  ])
  expect(running.logged.join('')).toMatch(/broker started.*version=\d.*broker stopped.*version=\d/s)
  const during = Date.parse(lines[6].time) + 30_000
  expect(await recorded(again, { since: during, until: during })).toMatchObject([{ reason: 'down' }])
})

test('says that $SYS and packets are not recorded, and an idle broker writes nothing', async () => {
  const running = await startHub()
  const client = await connect(running.port)
  await client.subscribe('$SYS/#', 0)
  const { recorder } = running.hub.recorder
  await eventually(() => expect(recorder.timer).toBeUndefined())
  const before = await onDisk(running)
  client.packets.length = 0
  await running.skip(60_000)
  await client.next('publish')
  expect([recorder.timer, await onDisk(running)]).toEqual([undefined, before])
  const gaps = ofType(await recorded(running, { filters: ['$SYS/#'], packets: true }), 'gap')
  expect(gaps).toMatchObject([{ reason: 'packets' }, { reason: 'excluded', filter: '$SYS/#' }])
})

test('leaves none of Node’s timer lists behind as it writes', async () => {
  // The restart closes a segment, whose expiry then comes nearer with each write.
  const running = await (await startHub()).restart()
  const client = await connect(running.port)
  // Node does not export the class of these lists. A timer that is alone in its list links to it.
  const probe = setTimeout(() => {}, 54_321)
  const TimersList = probe._idleNext.constructor
  clearTimeout(probe)
  expect(TimersList.name).toBe('TimersList')
  const listsAfter = async (writes) => {
    for (const number of numbers(writes)) {
      running.clock.skipped.wall += 1000
      await client.publish('t', `${number}`)
      await recorded(running, { filters: ['none'] })
    }
    return queryObjects(TimersList, { format: 'count' })
  }
  const before = await listsAfter(1)
  expect((await listsAfter(50)) - before).toBeLessThan(10)
})

test('stays within max and keep, and says what has gone', async () => {
  const running = await startHub({ recorder: { max: '1MiB', keep: '1h' } })
  const data = join(running.folder, 'data')
  const client = await connect(running.port)
  for (const round of numbers(40))
    await client.publishAll(
      `t/${round}`,
      numbers(20).map(() => randomBytes(4000)),
    )
  const lines = await recorded(running, { since: running.clock.wall() - 600_000 })
  expect(segmentsOf(data).reduce((sum, path) => sum + statSync(path).size, 0)).toBeLessThanOrEqual(2 ** 20)
  expect(ofType(lines, 'gap')).toMatchObject([{ reason: 'overwritten' }])
  expect(ofType(lines, 'message').length).toBeGreaterThan(150)
  expect(lines.at(-1).topic).toBe('t/39')

  await running.skip(3_601_000)
  await client.publish('late', '')
  expect(await recorded(running)).toMatchObject([{ reason: 'overwritten' }, { topic: 'late' }])
  await running.reload({ recorder: { max: 0 } })
  await client.publish('off', '')
  expect([segmentsOf(data), await recorded(running, { since: 1 })]).toMatchObject([[], [{ reason: 'off' }]])
})

test('deletes what is older than keep even when nothing happens', async () => {
  const { folder, hub } = await startHub({ recorder: { keep: '1s' } })
  await eventually(() => expect(hub.recorder.recorder.writer.lastNumber).toBeGreaterThan(0))
  await eventually(() => expect(segmentsOf(join(folder, 'data'))).toEqual([]))
})

test('--where gives the same lines from the recording as live', async () => {
  const running = await startHub({ payloads: [{ topic: 'cbor', format: 'cbor' }] })
  const live = await startTrace(running, { where: 'n >= 298 or . == 1', filters: ['+'] })
  const client = await connect(running.port)
  await client.publishAll(
    'json',
    numbers(300).map((n) => `{"n":${n}}`),
  )
  // As text, this byte is no 1.
  await client.publish('cbor', Buffer.of(1))
  await client.publish('typed', Buffer.of(1), { properties: { contentType: 'application/cbor' } })
  const ask = (options) => collect(apiOf(running).batches('trace', { filters: ['+'], until: 0, ...options }))
  const past = ofType(await ask({ where: 'n >= 298 or . == 1' }), 'message')
  expect(past.map(({ past, ...line }) => line)).toEqual(await live.until('message', 4))
  const sent = await ask({ prefilter: 'n >= 298' })
  expect([ofType(sent, 'message').length, total(ofType(sent, 'prefiltered'))]).toEqual([104, 198])
})

test('a limit gives the newest lines, and a gap for the rest', async () => {
  const running = await startHub({ recorder: { max: '1MiB' } })
  const client = await connect(running.port)
  await client.publishAll(
    't',
    numbers(500).map((index) => index.padEnd(1000)),
  )
  for (const limit of [1, 300]) {
    const [gap, ...rest] = await recorded(running, { limit })
    expect(gap).toMatchObject({ reason: 'limit', until: rest[0].time })
    expect(rest.map(({ payload }) => payload.trim())).toEqual(numbers(500).slice(-limit))
  }
  expect(await recorded(running, { limit: 502 })).toEqual(await recorded(running))
})

test('a broker runs, and says what is missing, when the recording cannot be written', async () => {
  const running = await startHub()
  const client = await connect(running.port)
  await recorded(running)
  running.hub.recorder.recorder.writer.create = () => Promise.reject(new Error('EIO'))
  await running.skip(3_600_000)
  await client.publish('lost', '')
  expect((await recorded(running)).at(-1)).toMatchObject({ type: 'gap', reason: 'write-failed' })
  expect(running.logged.join('')).toContain('the recording cannot be written')
  delete running.hub.recorder.recorder.writer.create
  await client.publish('kept', '')
  expect((await recorded(running)).slice(-2)).toMatchObject([{ reason: 'write-failed' }, { topic: 'kept' }])
})
