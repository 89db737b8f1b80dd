import { readdirSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { checkStore } from '../../src/store/check.js'
import { openStore } from '../../src/store/lmdb-store.js'
import { startProgram } from '../support/cli.js'
import { lacks } from '../support/programs.js'
import { contents, dataFolder, open, put, rowsOf, seeded, startTenant, storeFile, TENANT } from './support.js'

test('behaves as sorted maps do, across restarts', async () => {
  const key = fc.oneof(fc.nat(30), fc.constantFrom(2 ** 32 - 1, 2 ** 32, Number.MAX_SAFE_INTEGER))
  const size = fc.option(fc.oneof(fc.nat(40), fc.nat(9000)), { nil: undefined })
  const write = fc.record({ table: fc.constantFrom('ledgers', 'bodies'), key, size, fill: fc.nat(255) })
  const step = fc.record({ writes: fc.array(write, { maxLength: 40 }), restart: fc.boolean(), from: key, to: key })
  await fc.assert(
    fc.asyncProperty(fc.array(step), async (steps) => {
      const dir = dataFolder()
      const model = { ledgers: new Map(), bodies: new Map() }
      let store = await open(dir)
      for (const { writes, restart, from, to } of steps) {
        const batch = writes.map(({ table, key, size, fill }) => {
          const value = size === undefined ? undefined : Buffer.alloc(size, fill)
          if (value) model[table].set(key, value.toString('hex'))
          else model[table].delete(key)
          return { table, key, value }
        })
        await store.commit(batch)
        if (restart) store = await store.close().then(() => open(dir))
        for (const [table, rows] of Object.entries(model)) {
          const sorted = [...rows].sort(([a], [b]) => a - b)
          const read = async (...range) =>
            (await rowsOf(store, table, ...range)).map(({ key, value }) => [key, value.toString('hex')])
          expect(await read()).toEqual(sorted)
          expect(await read(from, to)).toEqual(sorted.filter(([key]) => key >= from && key < to))
        }
      }
      await store.close()
    }),
    { seed: 1, numRuns: 30 },
  )
})

test('takes 100,000 rows in one commit, and reads them in pages', async () => {
  const store = await open()
  await store.commit(Array.from({ length: 100_000 }, (_, key) => put('retained', key * 3, `row ${key * 3}`)))
  const pages = []
  for await (const page of store.read('retained', 3001, 290_000)) pages.push(page)
  const rows = pages.flat()
  expect(pages.length).toBeGreaterThan(5)
  expect(rows.length).toBe(95_666)
  expect(rows.every(({ key, value }, index) => key === 3003 + index * 3 && `${value}` === `row ${key}`)).toBe(true)
})

test('applies none of a commit that has a bad key', async () => {
  const store = await open()
  await expect(store.commit([put('wills', 1, 'a'), put('wills', -1, 'b')])).rejects.toThrow(RangeError)
  await store.commit([put('wills', 2, 'c')])
  expect(await contents(store)).toEqual(['wills 2 c'])
})

test('reads stay right while commits reuse pages', async () => {
  const store = await open()
  const version = (n) => Array.from({ length: 2000 }, (_, key) => put('ledgers', key, `${n}`.padEnd(100)))
  await store.commit(version(0))
  let written = 0
  const reader = async () => {
    while (written < 60) {
      const atLeast = written
      const rows = await rowsOf(store, 'ledgers')
      expect(rows.length).toBe(2000)
      expect(new Set(rows.map(({ value }) => `${value}`)).size).toBe(1)
      expect(Number(`${rows[0].value}`)).toBeGreaterThanOrEqual(atLeast)
    }
  }
  const writer = async () => {
    for (; written < 60; written++) await store.commit(version(written + 1))
  }
  await Promise.all([reader(), reader(), reader(), writer()])
})

test('reuses space, even with an old row kept and a read left unfinished', async () => {
  const store = await open()
  const random = seeded(1)
  const churn = async (from, to) => {
    for (let key = from; key < to; key++) {
      const oldest = key > 21 ? [{ table: 'bodies', key: key - 20 }] : []
      await store.commit([put('bodies', key, Buffer.alloc(10_000 + random(90_000))), ...oldest])
    }
  }
  await churn(0, 300)
  await store.read('bodies')[Symbol.asyncIterator]().next()
  const settled = store.fileBytes
  await churn(300, 1200)
  expect(store.fileBytes).toBeLessThan(settled * 1.5)
})

test('close waits for the commit under way, and later calls fail', async () => {
  const dir = dataFolder()
  const store = await openStore(dir)
  await Promise.all([store.commit([put('wills', 1, 'last')]), store.close()])
  await expect(store.commit([])).rejects.toThrow('closed')
  await expect(rowsOf(store, 'wills')).rejects.toThrow('closed')
  expect(await contents(await open(dir))).toEqual(['wills 1 last'])
})

test('keeps the folder and its files private', async () => {
  const dir = dataFolder()
  await open(dir)
  const entries = ['', ...readdirSync(dir, { recursive: true })].map((name) => statSync(join(dir, name)))
  expect(entries.length).toBeGreaterThan(3)
  for (const entry of entries) expect(entry.mode & 0o777).toBe(entry.isDirectory() ? 0o700 : 0o600)
})

test('refuses commits once its file has been removed', async () => {
  const dir = dataFolder()
  const store = await open(dir)
  rmSync(storeFile(dir))
  await expect(store.commit([put('wills', 1, 'a')])).rejects.toThrow('removed or replaced while in use')
})

test.skipIf(lacks('strace'))('a commit resolves after its pages, then its header, are flushed', async () => {
  const dir = dataFolder()
  const calls = 'trace=openat,fdatasync,pwrite64,pwritev,writev,write'
  const command = ['-f', '-y', '-z', '-e', calls, process.execPath, TENANT, 'three', dir]
  const lines = (await startProgram('strace', command).done).stderr.split('\n')
  const synchronous = lines
    .findLast((line) => line.includes('store.mdb"') && line.includes('O_DSYNC'))
    .match(/= (\d+)/)[1]
  const steps = lines.slice(lines.findIndex((line) => line.includes('"open\\n"'))).flatMap((line) => {
    if (line.includes('"committed\\n"')) return 'resolve'
    if (!line.includes('store.mdb>')) return []
    if (line.includes('fdatasync(')) return 'flush'
    return line.includes(`pwrite64(${synchronous}<`) ? 'header' : 'pages'
  })
  expect(`${steps.join(' ')} `).toMatch(/^((pages )+flush header resolve ){3}$/)
})

test('keeps every resolved commit, whole, through kill -9', async () => {
  const dir = dataFolder()
  const random = seeded(2)
  for (let round = 0; round < 4; round++) {
    const { child, output, done } = await startTenant('churn', dir)
    const commits = 45 + random(100)
    await vi.waitUntil(() => output.stdout.split('\n').length > commits, { timeout: 30_000, interval: 1 })
    child.kill('SIGKILL')
    const resolved = Number((await done).stdout.trim().split('\n').at(-1))
    const store = await openStore(dir)
    const newest = Number(`${(await rowsOf(store, 'sessions'))[0].value}`)
    const keys = (await rowsOf(store, 'bodies')).map(({ key }) => key)
    await store.close()
    expect([resolved, resolved + 1]).toContain(newest)
    expect(keys).toEqual(Array.from({ length: 40 }, (_, index) => newest - 39 + index))
    expect((await checkStore(dir)).problems).toEqual([])
  }
})
