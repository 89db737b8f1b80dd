import { cpSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { backUpStore } from '../../src/store/backup.js'
import { checkStore } from '../../src/store/check.js'
import { openStore } from '../../src/store/lmdb-store.js'
import { startProgram } from '../support/cli.js'
import { lacks } from '../support/programs.js'
import { contents, dataFolder, open, overwrite, put, seeded, storeFile, TENANT } from './support.js'

const PAGE = 4096
const logFile = (dir) => join(dir, 'store.log')

/** The folder as a power cut would leave it now. */
function crashImage(dir) {
  const image = dataFolder()
  cpSync(dir, image, { recursive: true, filter: (path) => !path.endsWith('locks') })
  return image
}

/** A crashed store with row 0 in LMDB, and rows 1 to 5 in a page of the log each. */
async function crashed() {
  const dir = dataFolder()
  const store = await open(dir)
  for (let key = 0; key <= 5; key++) await store.commit([put('wills', key, `row ${key}`)])
  return crashImage(dir)
}
const rows = (...keys) => keys.map((key) => `wills ${key} row ${key}`)

test('a crash, a backup and a reader all see each commit, across checkpoints and further crashes', async () => {
  const size = fc.option(fc.oneof(fc.nat(40), fc.nat(9000), fc.constant(50_000)), { nil: undefined })
  const write = fc.record({ key: fc.nat(12), size, fill: fc.integer({ min: 65, max: 90 }) })
  const step = fc.record({
    writes: fc.array(write, { maxLength: 4 }),
    after: fc.constantFrom(0, 0, 0, 0, 'crash', 'backup'),
  })
  await fc.assert(
    fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 30 }), async (steps) => {
      const model = new Map()
      let dir = dataFolder()
      let store = await open(dir)
      for (const { writes, after } of steps) {
        const batch = writes.map(({ key, size, fill }) => {
          const value = size === undefined ? undefined : Buffer.alloc(size, fill)
          if (value) model.set(key, `bodies ${key} ${value}`)
          else model.delete(key)
          return { table: 'bodies', key, value }
        })
        await store.commit(batch)
        if (after) {
          const next = after === 'crash' ? crashImage(dir) : (await backUpStore(dir, dataFolder())).to
          await store.close()
          dir = next
          store = await open(dir)
        }
        const expected = [...model].sort(([a], [b]) => a - b).map(([, row]) => row)
        expect((await contents(store)).join() === expected.join()).toBe(true)
      }
      await store.close()
    }),
    { seed: 2, numRuns: 12 },
  )
})

test.each([
  ['cut short', (file) => truncateSync(file, 4 * PAGE + 20)],
  ['half written', (file) => overwrite(file, 4 * PAGE + 20, Buffer.alloc(100))],
])('a last record that is %s costs only its own commit', async (_, tear) => {
  const dir = await crashed()
  tear(logFile(dir))
  expect(await checkStore(dir)).toMatchObject({ ok: true, tables: { wills: { rows: 5 } } })
  const store = await open(dir)
  await store.commit([put('wills', 9, 'row 9')])
  expect(await contents(await open(crashImage(dir)))).toEqual(rows(0, 1, 2, 3, 4, 9))
})

test('any flipped bit in an earlier record is damage, and a salvage keeps the other records', async () => {
  const dir = await crashed()
  const sound = readFileSync(logFile(dir))
  const random = seeded(3)
  for (let at = PAGE; at < sound.indexOf('row 2') + 5; at++) {
    overwrite(logFile(dir), at, Buffer.of(sound[at] ^ (1 << random(8))))
    expect((await checkStore(dir)).problems).toEqual(['its log store.log is unreadable from byte 4096 to 8192'])
    overwrite(logFile(dir), at, sound.subarray(at, at + 1))
  }
  overwrite(logFile(dir), PAGE, Buffer.alloc(PAGE))
  await expect(openStore(dir)).rejects.toThrow('is damaged: its log store.log is unreadable')
  const { to, problemCount } = await backUpStore(dir, dataFolder(), { salvage: true })
  expect([problemCount, await contents(await open(to))]).toEqual([1, rows(0, 1, 3, 4, 5)])
})

test('a log is needed after a crash, and not after a clean stop', async () => {
  const [lost, stopped] = [await crashed(), await crashed()]
  await (await openStore(stopped)).close()
  for (const dir of [lost, stopped]) rmSync(logFile(dir))
  for (const attempt of [lost, lost]) await expect(openStore(attempt)).rejects.toThrow('its log store.log is missing')
  expect(await contents(await open(stopped))).toEqual(rows(0, 1, 2, 3, 4, 5))
})

test('nothing is lost if the log is removed while in use', async () => {
  const dir = await crashed()
  const store = await open(dir)
  for (const key of [6, 7]) await store.commit([put('wills', key, `row ${key}`)])
  rmSync(logFile(dir))
  for (const key of [8, 9]) await store.commit([put('wills', key, `row ${key}`)])
  expect(await contents(await open(crashImage(dir)))).toEqual(rows(0, 1, 2, 3, 4, 5, 6, 7, 8, 9))
})

test('the log is reused, and its old records are not applied again', async () => {
  const dir = dataFolder()
  const store = await open(dir)
  for (let n = 0; n < 1400; n++) await store.commit([put('wills', 1, `row ${n}`)])
  expect(statSync(logFile(dir)).size).toBeLessThanOrEqual(512 * PAGE)
  expect(statSync(storeFile(dir)).size).toBeLessThan(64 * PAGE)
  expect(await contents(await open(crashImage(dir)))).toEqual(['wills 1 row 1399'])
})

test('a row that was read from the log keeps its value while the log is reused', async () => {
  const store = await open(dataFolder())
  await store.commit([put('wills', 0, 'in LMDB')])
  await store.commit([put('wills', 1, 'in the log')])
  const { value: read } = await store.read('wills', 1)[Symbol.asyncIterator]().next()
  for (let count = 0; count < 1100; count++) await store.commit([put('wills', 2, `another row ${count}`)])
  expect(read.map(({ value }) => value.toString())).toEqual(['in the log'])
})

test.skipIf(lacks('strace'))('a small commit resolves after one synchronous write to the log', async () => {
  const calls = 'trace=openat,fdatasync,pwrite64,pwritev,writev,write'
  const command = ['-f', '-y', '-z', '-e', calls, process.execPath, TENANT, 'small', dataFolder()]
  const lines = (await startProgram('strace', command).done).stderr.split('\n')
  expect(lines.findLast((line) => line.includes('store.log"'))).toContain('O_DSYNC')
  const steps = lines
    .slice(lines.findIndex((line) => line.includes('"committed\\n"')) + 1)
    .flatMap((line) => /"(committed)\\n"|(store\.\w+)>/.exec(line)?.slice(1).join('') ?? [])
  expect(steps.join(' ')).toBe('store.log committed store.log committed store.log committed')
})
