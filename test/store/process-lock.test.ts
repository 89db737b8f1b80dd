import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { openStore } from '../../src/store/lmdb-store.js'
import { startProgram, tempFolder } from '../support/cli.js'
import { contents, dataFolder, open, populate, startTenant, TENANT } from './support.js'

test('refuses a second broker, naming the first, until that one is killed', async () => {
  const dir = join(tempFolder(), 'a long name '.repeat(15), 'é'.repeat(100))
  const { child, done } = await startTenant('hold', dir)
  await expect(openStore(dir)).rejects.toThrow(`Another broker (pid ${child.pid}) is using ${dir}`)
  child.kill('SIGKILL')
  await done
  expect(await contents(await open(dir))).toEqual([])
})

test('refuses a second store in the same process, and still keeps other processes out', async () => {
  const dir = dataFolder()
  await open(dir)
  await expect(openStore(dir)).rejects.toThrow(`(pid ${process.pid})`)
  const { stdout } = await startProgram(process.execPath, [TENANT, 'three', dir]).done
  expect(stdout).toContain(`Another broker (pid ${process.pid})`)
})

test('lets in exactly one of several that start together', async () => {
  const dir = dataFolder()
  const rivals = [1, 2, 3, 4].map(() => startProgram(process.execPath, [TENANT, 'hold', dir]))
  await vi.waitUntil(() => rivals.every(({ output }) => output.stdout.endsWith('\n')), { timeout: 30_000 })
  const answers = rivals.map(({ output }) => output.stdout.replace(/ \(pid.*/, '').trim()).sort()
  expect(answers).toEqual([...Array(3).fill('UserError: Another broker'), 'open'])
})

test.each([0, 100, 20_000])('recovers from lock files of %i bytes of rubbish', async (size) => {
  const dir = dataFolder()
  const before = await populate(dir)
  for (const name of ['store.mdb-lock', 'locks/broker', 'locks/broker-lock', 'locks/readers', 'locks/readers-lock']) {
    writeFileSync(join(dir, name), Buffer.alloc(size, 0xa7))
  }
  expect(await contents(await open(dir))).toEqual(before)
})
