import { closeSync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, vi } from 'vitest'
import { TABLES } from '../../src/broker/ports/store.js'
import { openStore } from '../../src/store/lmdb-store.js'
import { startProgram, tempFolder } from '../support/cli.js'

export const dataFolder = () => join(tempFolder(), 'data')
export const storeFile = (dir) => join(dir, 'store.mdb')
export const put = (table, key, value) => ({ table, key, value: Buffer.from(value) })

/** A store that is closed when the test ends. */
export async function open(dir = dataFolder()) {
  const store = await openStore(dir)
  onTestFinished(() => store.close())
  return store
}

export async function rowsOf(store, table, from?, to?) {
  const rows = []
  for await (const page of store.read(table, from, to)) rows.push(...page)
  return rows
}

/** Every row as text, which compares quickly. */
export async function contents(store) {
  const lines = []
  for (const table of TABLES) {
    for (const { key, value } of await rowsOf(store, table)) lines.push(`${table} ${key} ${value.toString('latin1')}`)
  }
  return lines
}

export function seeded(seed) {
  let state = seed * 7919 + 1
  return (below) => {
    state = (state * 48271) % 2147483647
    return Math.floor((state / 2147483647) * below)
  }
}

/** A closed store with branches, large rows and a free list. Returns its contents. */
export async function populate(dir) {
  const store = await openStore(dir)
  for (let round = 0; round < 8; round++) {
    await store.commit([
      put('bodies', round, `body ${round} `.repeat(900)),
      ...(round >= 4 ? [{ table: 'bodies', key: round - 4 }] : []),
      put('sessions', round % 3, `session ${round}`),
      ...Array.from({ length: 60 }, (_, index) => put('retained', round * 60 + index, `retained ${round}/${index};`)),
    ])
  }
  const lines = await contents(store)
  await store.close()
  return lines
}

export function overwrite(file, position, bytes) {
  const fd = openSync(file, 'r+')
  writeSync(fd, bytes, 0, bytes.length, position)
  closeSync(fd)
}

export const TENANT = join(import.meta.dirname, 'tenant.js')

/** Runs a scenario of tenant.js in a process of its own, and waits until it has opened the store. */
export async function startTenant(scenario, dir) {
  const tenant = startProgram(process.execPath, [TENANT, scenario, dir])
  await vi.waitFor(() => expect(tenant.output.stdout).toContain('open\n'), { timeout: 30_000, interval: 10 })
  return tenant
}
