import { readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { backUpStore } from '../../src/store/backup.js'
import { checkStore } from '../../src/store/check.js'
import { Damage } from '../../src/store/faults.js'
import { type LmdbStore, openStore } from '../../src/store/lmdb-store.js'
import { Writer } from '../../src/store/writer.js'
import { contents, dataFolder, open, overwrite, populate, put, rowsOf, seeded, storeFile } from './support.js'

const PAGE = 4096
const ROUNDS = Number(process.env.DAMAGE_ROUNDS ?? 150)

test.each([
  ['an empty file', (file) => truncateSync(file, 0), 'is damaged: it is empty'],
  ['a file cut in its header', (file) => truncateSync(file, 5000), 'it was cut short'],
  ['a file cut in half', (file) => truncateSync(file, readFileSync(file).length >> 1), 'it was cut short'],
  ['some other file', (file) => writeFileSync(file, 'text '.repeat(9000)), 'does not start with the header'],
  ['a lost header', (file) => overwrite(file, PAGE, Buffer.alloc(PAGE)), 'one of its two headers'],
])('refuses %s, and leaves it as it was', async (_, harm, cause) => {
  const dir = dataFolder()
  await populate(dir)
  harm(storeFile(dir))
  const harmed = readFileSync(storeFile(dir))
  const error = await openStore(dir).catch((error) => error)
  expect(error.message).toContain(cause)
  expect(error.fix).toContain('Restore a backup')
  expect(readFileSync(storeFile(dir)).equals(harmed)).toBe(true)
})

test('does not start empty where a store has gone missing', async () => {
  const dir = dataFolder()
  await populate(dir)
  rmSync(storeFile(dir))
  for (const use of [openStore, openStore, checkStore]) await expect(use(dir)).rejects.toThrow('store.mdb is missing')
})

test('starts after a crash in the first start, but not on half a backup', async () => {
  const dir = dataFolder()
  await populate(dir)
  for (const suffix of ['', '-lock']) rmSync(storeFile(dir) + suffix)
  for (const suffix of ['.new', '.partial']) writeFileSync(storeFile(dir) + suffix, 'half')
  await expect(openStore(dir)).rejects.toThrow('a backup that did not finish')
  rmSync(`${storeFile(dir)}.partial`)
  expect(await contents(await open(dir))).toEqual([])
})

test('refuses a newer format', async () => {
  const dir = dataFolder()
  await populate(dir)
  const writer = new Writer(storeFile(dir))
  await writer.commit([put('format', 0, '3')])
  await writer.close()
  for (const use of [openStore, checkStore, (dir) => backUpStore(dir, dataFolder())]) {
    await expect(use(dir)).rejects.toThrow('has format 3, and this hubctl reads only up to format 2')
  }
})

test('a damaged body fails its own read only', async () => {
  const dir = dataFolder()
  await populate(dir)
  overwrite(storeFile(dir), readFileSync(storeFile(dir)).indexOf('body 7 '), Buffer.from('!'))
  const store = await open(dir)
  await expect(rowsOf(store, 'bodies')).rejects.toThrow('row 7 of bodies fails its checksum')
  expect((await rowsOf(store, 'bodies', 0, 7)).map(({ key }) => key)).toEqual([4, 5, 6])
})

test('a file cut short under a running store fails the commit, not the process', async () => {
  const dir = dataFolder()
  await populate(dir)
  const store = await open(dir)
  truncateSync(storeFile(dir), 2 * PAGE)
  await expect(store.commit([put('retained', 1, 'x')])).rejects.toThrow('cut short')
  await expect(rowsOf(store, 'retained')).rejects.toThrow('cut short')
})

const somePage = (bytes, random) => random(bytes.length / PAGE) * PAGE
const flip = (bytes, at, random) => bytes.fill(bytes[at] ^ (1 << random(8)), at, at + 1)

const HARMS = {
  'a bit anywhere': (bytes, random) => flip(bytes, random(bytes.length), random),
  'a bit in a header of the file': (bytes, random) => flip(bytes, random(2) * PAGE + random(170), random),
  'a bit at the start of a page': (bytes, random) => flip(bytes, somePage(bytes, random) + random(48), random),
  'a bit at the end of a page': (bytes, random) =>
    flip(bytes, somePage(bytes, random) + PAGE - 1 - random(480), random),
  'a run of rubbish': (bytes, random) => {
    const at = random(bytes.length - 512)
    return bytes.fill(Buffer.from(Array.from({ length: 512 }, () => random(256))), at, at + 1 + random(512))
  },
  'a page of zeros': (bytes, random) => {
    const at = somePage(bytes, random)
    return bytes.fill(0, at, at + PAGE)
  },
  'a page in the wrong place': (bytes, random) => {
    const from = somePage(bytes, random)
    return bytes.copyWithin(somePage(bytes, random), from, from + PAGE)
  },
  'a cut': (bytes, random) => bytes.subarray(0, random(bytes.length)),
}

test.each(Object.keys(HARMS))('after %s the store is refused, or is whole and takes writes', async (harm) => {
  const dir = dataFolder()
  const before = (await populate(dir)).join()
  const sound = readFileSync(storeFile(dir))
  const random = seeded(harm.length)
  let refused = 0
  for (let round = 0; round < ROUNDS; round++) {
    writeFileSync(storeFile(dir), HARMS[harm](Buffer.from(sound), random))
    const { ok } = await checkStore(dir)
    let store: LmdbStore | undefined
    try {
      store = await openStore(dir)
      const found = await contents(store).catch((error) => error)
      // Whatever the start let through must be safe to write to, even if a row is damaged.
      await store.commit(Array.from({ length: 400 }, (_, key) => ({ table: key < 8 ? 'bodies' : 'retained', key })))
      for (const key of [0, 1, 2])
        await store.commit([put('bodies', key, Buffer.alloc(9000)), put('sessions', key, 's')])
      if (found instanceof Error) throw found
      expect(found.join() === before, `round ${round}`).toBe(true)
      expect(ok && (await checkStore(dir)).ok, `round ${round}`).toBe(true)
    } catch (error) {
      if (!(error instanceof Damage)) throw error
      expect(ok, `round ${round}`).toBe(false)
      refused++
    } finally {
      await store?.close()
    }
  }
  expect(refused).toBeGreaterThan(ROUNDS / 20)
})
