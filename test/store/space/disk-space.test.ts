import { chmodSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { openStore } from '../../../src/store/lmdb-store.js'
import { startProgram, tempFolder } from '../../support/cli.js'
import { eventually } from '../../support/hub.js'
import { canMount, smallDisk } from '../../support/small-disk.js'
import { dataFolder, open, put, storeFile, TENANT } from '../support.js'

/** What a scenario says, after the shell has prepared the folder `$1`. */
async function run(scenario, prepare, launcher = []) {
  const folder = tempFolder()
  const script = `${prepare} && exec "$2" "$3" ${scenario} "$1/data"`
  const [program, ...args] = [...launcher, 'sh', '-c', script, 'sh', folder, process.execPath, TENANT]
  const { code, stdout } = await startProgram(program, args).done
  chmodSync(folder, 0o700)
  expect(code).toBe(0)
  return stdout.replaceAll(join(folder, 'data'), 'DIR').trim().split('\n')
}

test('names a folder that may not be written', async () => {
  expect(await run('unprivileged', 'chmod 555 "$1"')).toEqual(['UserError: Cannot use DIR: permission denied'])
})

test('names a file that is in the way', async () => {
  const file = join(tempFolder(), 'data')
  writeFileSync(file, '')
  for (const dir of [file, join(file, 'below')])
    await expect(openStore(dir)).rejects.toThrow('a file is where a folder')
})

test('a commit past the limit on file size fails whole, and the store carries on', async () => {
  const failure = expect.stringMatching(/^NoRoom: Cannot use DIR: .*(did not complete|limit on file size)/)
  expect(await run('overrun', 'ulimit -f 4000')).toEqual(['open', failure, 'whole true'])
})

describe.skipIf(!canMount)('on a small disk', () => {
  const onDisk = (scenario, options = 'size=8m') =>
    run(scenario, `mount -t tmpfs -o ${options} none "$1"`, ['unshare', '-rm'])
  const full = 'NoRoom: The disk that holds DIR is too full'
  const nearlyFull = expect.stringMatching(/^the disk that holds DIR is nearly full/)

  test('shortage comes while commits still succeed, and goes once the backlog has drained', async () => {
    expect(await onDisk('drain')).toEqual(['open', nearlyFull, 'recovered'])
  })

  test.each([100, 2100, 4200, 10_300])(
    'rows of %i bytes leave room to compact, however fast they come',
    async (size) => {
      // With the timer stopped, the store learns of the disk only as it writes.
      vi.useFakeTimers({ toFake: ['setInterval'] })
      onTestFinished(() => void vi.useRealTimers())
      const store = await open((await smallDisk(16 << 20)).data)
      for (let key = 0; !store.shortage; ) {
        await store.commit(Array.from({ length: 20_000 / size }, () => put('bodies', key++, Buffer.alloc(size))))
      }
      expect(store.compactionBytes).toBeGreaterThan(1 << 20)
    },
  )

  test('a commit that does not fit fails whole, and a delete still succeeds', async () => {
    expect(await onDisk('overrun')).toEqual(['open', full, 'whole true'])
  })

  test('survives, and restarts on, a disk that another program filled', async () => {
    const backup = full.replace('DIR', 'DIR.backup')
    expect(await onDisk('crowdedOut')).toEqual(['open', 'filled', full, nearlyFull, backup, 'open', 'rows 2'])
  })

  test('a first start on a full disk says so, and works once there is room', async () => {
    expect(await onDisk('fullFromTheStart')).toEqual(['filled', full, 'open'])
  })

  test('names a read-only file system', async () => {
    expect(await onDisk('three', 'ro')).toEqual(['UserError: Cannot use DIR: its file system is read-only'])
  })
})

test('commits go on with no file descriptor to spare', async () => {
  expect(await run('noDescriptors', 'ulimit -n 128')).toEqual(['open', 'committed'])
})

describe.skipIf(process.platform !== 'linux')('with a limit on the map, as on 32-bit ARM', () => {
  const MIB = 1024 * 1024
  const body = (key, size = MIB / 4) => put('bodies', key, Buffer.alloc(size))
  async function openLimited(dir) {
    const store = await openStore(dir, 16 * MIB)
    onTestFinished(() => store.close())
    return store
  }
  function mappedBytes(dir) {
    const maps = readFileSync('/proc/self/maps', 'utf8').split('\n')
    const ranges = maps.filter((line) => line.endsWith(storeFile(dir))).map((line) => line.split(/[- ]/, 2))
    return ranges.reduce((sum, [from, to]) => sum + Number(BigInt(`0x${to}`) - BigInt(`0x${from}`)), 0)
  }

  test('messages are refused well before the limit, and the map never grows', async () => {
    const dir = dataFolder()
    const store = await openLimited(dir)
    for (let key = 0; key < 100 && !store.shortage; key++) await store.commit([body(key)])
    expect(store.shortage).toMatch(/near 16 MiB.*32-bit/)
    expect(store.fileBytes).toBeLessThan(14 * MIB)
    await expect(store.commit([body(200, 8 * MIB)])).rejects.toThrow('would outgrow')
    await store.commit([{ table: 'bodies', key: 0 }])
    expect(mappedBytes(dir)).toBe(18 * MIB)
  })

  test('a store that is past the limit opens, drains and takes messages again', async () => {
    const dir = dataFolder()
    const unlimited = await openStore(dir)
    for (let key = 0; key < 24; key++) await unlimited.commit([body(key, MIB)])
    await unlimited.close()
    const store = await openLimited(dir)
    expect(store.shortage).toMatch('32-bit')
    for (let key = 0; key < 24; key++) await store.commit([{ table: 'bodies', key }, put('sessions', 0, `${key}`)])
    await eventually(() => expect(store.shortage).toBeUndefined())
    await store.commit([body(0)])
    expect(mappedBytes(dir)).toBeLessThan(28 * MIB)
  })
})
