import { appendFileSync, cpSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { constants, deflateRawSync, inflateRawSync } from 'node:zlib'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { ByteReader, ByteWriter } from '../../../src/observe/recorder/format/bytes.js'
import { encodeFrame, MAGIC, readFrames } from '../../../src/observe/recorder/format/frames.js'
import { openRecording } from '../../../src/observe/recorder/read/recording.js'
import { tempFolder } from '../../support/cli.js'
import { startHub } from '../../support/hub.js'
import { connect, numbers } from '../../support/raw-client.js'
import { collect, ofType, recorded, segmentsOf } from './support.js'

const SEED = { seed: Number(process.env.FUZZ_SEED ?? 1), numRuns: Number(process.env.FUZZ_RUNS ?? 150) }

/** A stopped broker's data folder, with four segments of several frames. */
async function record() {
  const running = await startHub()
  const client = await connect(running.port)
  await client.subscribe('#')
  for (const segment of numbers(4)) {
    await running.skip(segment === '0' ? 0 : 3_600_000)
    for (const frame of numbers(3)) {
      await client.publishAll(`${segment}/${frame}`, numbers(3))
      await client.receive(3)
      await recorded(running)
      await running.skip(5000)
    }
  }
  await running.hub.stop()
  return { running, data: join(running.folder, 'data'), now: running.clock.wall() + 1 }
}

const read = async (data, now) => collect((await openRecording(data, now)).past({ since: 0, until: now }))

test('numbers are read as they were written', () => {
  const writer = new ByteWriter()
  const number = fc.integer({ min: -(2 ** 51), max: 2 ** 51 })
  const property = fc.property(fc.array(fc.oneof(number, fc.integer({ min: -300, max: 300 }))), (values) => {
    for (const value of values) writer.signed(value)
    const reader = new ByteReader(writer.take())
    expect([...values.map(() => reader.signed()), reader.done]).toEqual([...values, true])
  })
  fc.assert(property, SEED)
})

test('damage to a segment costs only that segment, and is declared', async () => {
  const { data, now } = await record()
  const whole = ofType(await read(data, now), 'message')
  const copy = join(tempFolder(), 'copy')
  const damage = fc.constantFrom('flip', 'flip', 'cut', 'delete')
  const property = fc.asyncProperty(fc.nat(3), damage, fc.nat(), async (index, kind, place) => {
    rmSync(copy, { recursive: true, force: true })
    cpSync(join(data, 'recording'), join(copy, 'recording'), { recursive: true })
    const path = segmentsOf(copy)[index]
    const bytes = readFileSync(path)
    const at = place % bytes.length
    if (kind === 'flip') writeFileSync(path, bytes.fill(bytes[at] ^ 0x10, at, at + 1))
    else if (kind === 'cut') truncateSync(path, at)
    else rmSync(path)
    const lines = await collect((await openRecording(copy, now)).past({ since: 1, until: now }))
    const kept = ofType(lines, 'message')
    expect(whole).toEqual(expect.arrayContaining(kept))
    for (const { topic, time } of whole.filter(({ id }) => !kept.some((line) => line.id === id))) {
      expect(topic[0]).toBe(`${index}`)
      expect(ofType(lines, 'gap').some((gap) => gap.time <= time && time <= gap.until)).toBe(true)
    }
  })
  await fc.assert(property, SEED)
})

test('nonsense under a valid checksum neither hangs nor ends the answer', async () => {
  const { data, now } = await record()
  const [, path] = segmentsOf(data)
  const frames = readFrames(readFileSync(path))
  const flush = { finishFlush: constants.Z_SYNC_FLUSH }
  const edits = fc.array(fc.tuple(fc.nat(1), fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 })
  const property = fc.asyncProperty(edits, async (changes) => {
    const streams = [frames.index, frames.traffic].map((parts) => inflateRawSync(Buffer.concat(parts), flush))
    for (const [stream, at, byte] of changes) streams[stream][at % streams[stream].length] = byte
    const [index, traffic] = streams.map((bytes) => deflateRawSync(bytes, flush))
    writeFileSync(path, Buffer.concat([MAGIC, encodeFrame(index, traffic, frames)]))
    expect(ofType(await read(data, now), 'message').at(-1).topic).toBe('3/2')
  })
  await fc.assert(property, SEED)
})

test('a broker starts on a segment of another version, and leaves it as it is', async () => {
  const { running, data } = await record()
  const [, path] = segmentsOf(data)
  writeFileSync(path, 'hubrec\x00\x02')
  appendFileSync(path, Buffer.alloc(100))
  const lines = await recorded(await running.restart())
  expect(ofType(lines, 'gap').map(({ reason }) => reason)).toEqual(['damaged', 'down'])
  expect([ofType(lines, 'message').length, statSync(path).size]).toEqual([27, 108])
})
