import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { checkStore } from '../../src/store/check.js'
import { openStore } from '../../src/store/lmdb-store.js'
import { ROOT, startProgram, tempFolder } from '../support/cli.js'
import { startHub } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'
import { contents, TENANT } from './support.js'

/**
 * What a broker of format 1 left when it was killed: a session with 100 messages, a member of a shared group with one,
 * two retained messages, and the will of a connected client.
 */
function oldFolder() {
  const folder = tempFolder()
  execFileSync('tar', ['-xzf', `${ROOT}/fixtures/data-format-1.tar.gz`, '-C', folder])
  return { folder, dir: join(folder, 'data') }
}

async function rowsIn(dir) {
  const store = await openStore(dir)
  const rows = await contents(store)
  await store.close()
  return rows
}

test('a data folder of format 1 opens whole, however long it lay, and becomes format 2', async () => {
  const { folder, dir } = oldFolder()
  expect(await checkStore(dir)).toMatchObject({ ok: true, format: 1 })
  const first = await startHub({ storage: { dir } }, { folder })
  const { port } = await first.restart({ storage: { dir } }, 10 * 365 * 86_400_000)

  const queued = await (await connect(port, persistent('offline'))).receive(101)
  expect(texts(queued)).toEqual([...numbers(100), 'will'])
  expect(queued.slice(0, 2)).toMatchObject([{ qos: 1, properties: { subscriptionIdentifier: 7 } }, { qos: 2 }])
  const [worker, reader] = [await connect(port, persistent('worker')), await connect(port)]
  await reader.publish('jobs/2', 'new job')
  expect(await worker.receive(2)).toMatchObject([
    { text: 'job', properties: { userProperties: { by: 'publisher' } } },
    { text: 'new job' },
  ])
  await reader.subscribe('+')
  expect(texts(await reader.receive(2))).toEqual(['yes', 'large'.repeat(20_000)])
  expect(await checkStore(dir)).toMatchObject({ ok: true, format: 2 })
})

describe.skipIf(lacks('strace'))('the change from format 1 loses nothing', { timeout: 300_000 }, () => {
  const WRITES = ['pwrite64', 'writev', 'fdatasync']

  /** Four commits, with the fault at one call on the folder's files. Returns whether the program got that far. */
  async function commitWithFault(dir, call, fault, when) {
    const files = ['store.mdb', 'store.log', 'reserve'].flatMap((name) => ['-P', join(dir, name)])
    const command = ['-f', ...files, '-e', `trace=${call}`, '-e', `inject=${call}:${fault}:when=${when}`]
    // strace counts each thread's calls apart.
    const env = { UV_THREADPOOL_SIZE: '1' }
    const { stdout, stderr } = await startProgram('strace', [...command, process.execPath, TENANT, 'small', dir], {
      env,
    }).done
    return { struck: /INJECTED|killed by SIGKILL/.test(stderr), committed: stdout.split('committed').length - 1 }
  }

  test.each([
    ['kill -9', 'signal=KILL', ''],
    ['a full disk', 'error=ENOSPC', '+'],
  ])('to %s at any write', async (_, fault, fromThenOn) => {
    const before = await rowsIn(oldFolder().dir)
    const outcomes = new Set()
    for (const call of WRITES) {
      for (let count = 1, struck = true; struck; count++) {
        const { dir } = oldFolder()
        const result = await commitWithFault(dir, call, fault, `${count}${fromThenOn}`)
        const after = await rowsIn(dir)
        expect(before.filter((row) => !after.includes(row))).toEqual([])
        expect(after.length - before.length).toBeGreaterThanOrEqual(result.committed)
        expect((await checkStore(dir)).ok).toBe(true)
        outcomes.add(result.committed)
        struck = result.struck
      }
    }
    expect([...outcomes].sort()).toEqual([0, 1, 2, 3, 4])
  })
})
