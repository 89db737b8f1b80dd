import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { backUpStore } from '../../src/store/backup.js'
import { checkStore } from '../../src/store/check.js'
import { Snapshot } from '../../src/store/pages/snapshot.js'
import { withReadOnlyStore } from '../../src/store/read-only.js'
import { contents, dataFolder, open, overwrite, populate, rowsOf, startTenant, storeFile } from './support.js'

test('a backup is private, checks out unchanged, and opens as a data folder', async () => {
  const [dir, copy] = [dataFolder(), dataFolder()]
  const before = await populate(dir)
  expect((await backUpStore(dir, copy)).tables.retained.rows).toBe(480)
  expect([copy, storeFile(copy)].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o600])
  expect((await checkStore(copy)).ok).toBe(true)
  expect(readdirSync(copy)).toEqual(['store.mdb'])
  expect(await contents(await open(copy))).toEqual(before)
})

test('never overwrites', async () => {
  const [dir, taken] = [dataFolder(), dataFolder()]
  await populate(dir)
  mkdirSync(taken)
  writeFileSync(join(taken, 'notes'), 'mine')
  for (const destination of [dir, taken]) await expect(backUpStore(dir, destination)).rejects.toThrow('is not empty')
  await expect(backUpStore(dir, join(taken, 'notes'))).rejects.toThrow('a file is where a folder should be')
  expect(readFileSync(join(taken, 'notes'), 'utf8')).toBe('mine')
})

test('damage fails a backup and leaves no folder to start on, unless the rest is to be salvaged', async () => {
  const [dir, copy] = [dataFolder(), dataFolder()]
  const before = await populate(dir)
  overwrite(storeFile(dir), readFileSync(storeFile(dir)).indexOf('body 7 '), Buffer.from('!'))
  await expect(backUpStore(dir, copy)).rejects.toThrow('row 7 of bodies fails its checksum')
  expect(readdirSync(copy)).toEqual(['backup-unfinished'])
  await expect(open(copy)).rejects.toThrow('a backup that did not finish')
  rmSync(join(copy, 'locks'), { recursive: true })
  expect((await backUpStore(dir, copy, { salvage: true })).problems).toEqual(['row 7 of bodies fails its checksum'])
  expect(await contents(await open(copy))).toEqual(before.filter((line) => !line.startsWith('bodies 7')))
})

async function busyBroker(dir) {
  const { child, output, done } = await startTenant('churn', dir)
  const commits = () => output.stdout.split('\n').length
  const waitFor = async (more) => {
    const goal = commits() + more
    await vi.waitUntil(() => commits() >= goal, { timeout: 30_000, interval: 5 })
  }
  return Object.assign(waitFor, { kill: () => child.kill('SIGKILL') && done })
}

test('checks and backups of a busy store see whole commits', async () => {
  const dir = dataFolder()
  const commits = await busyBroker(dir)
  await commits(50)
  for (let round = 0; round < 5; round++) {
    const copy = dataFolder()
    await backUpStore(dir, copy)
    const store = await open(copy)
    const newest = Number(`${(await rowsOf(store, 'sessions'))[0].value}`)
    expect((await rowsOf(store, 'bodies')).map(({ key }) => newest - key)).toEqual([...Array(40).keys()].reverse())
    expect(await checkStore(dir)).toMatchObject({ problems: [], tables: { bodies: { rows: 40 } } })
  }
})

test("a broker keeps a slow reader's pages, and reuses them afterwards", async () => {
  const dir = dataFolder()
  const commits = await busyBroker(dir)
  await commits(50)
  await withReadOnlyStore(dir, async (file) => {
    const snapshot = await Snapshot.take(file)
    await commits(200)
    expect((await rowsOf({ read: (table) => snapshot.rows(table) }, 'bodies')).length).toBe(40)
  })
  await commits(10)
  const { size } = statSync(storeFile(dir))
  await commits(400)
  expect(statSync(storeFile(dir)).size).toBeLessThan(size * 1.2)
})

test.each([
  ['backup', (dir) => backUpStore(dir, dataFolder())],
  ['salvage', (dir) => backUpStore(dir, dataFolder(), { salvage: true })],
  ['check', checkStore],
])('a %s finds no damage though its broker restarts meanwhile', async (_name, run) => {
  const dir = dataFolder()
  const first = await busyBroker(dir)
  await first(50)
  const paused = vi.spyOn(Snapshot.prototype, 'checkFormat').mockImplementationOnce(async () => {
    await first(50)
    await first.kill()
    const second = await busyBroker(dir)
    await second(100)
  })
  onTestFinished(() => paused.mockRestore())
  expect(await run(dir)).toMatchObject({ problems: [], tables: { bodies: { rows: 40 } } })
})
