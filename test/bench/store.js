// What the store costs: `npm run build && node test/bench/store.js [FOLDER]`. Writes up to 3 GiB there, and removes it.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { backUpStore } from '../../dist/src/store/backup.js'
import { checkStore } from '../../dist/src/store/check.js'
import { openStore } from '../../dist/src/store/lmdb-store.js'

const root = mkdtempSync(join(process.argv[2] ?? tmpdir(), 'hubctl-bench-'))
const source = Buffer.alloc(500_000, 'payload')
const put = (table, key, size) => ({ table, key, value: source.subarray(0, size) })
const megabytes = (bytes) => `${Math.round(bytes / 1e6)} MB`
let seed = 1
let store

function bodySize() {
  seed = (seed * 48271) % 2147483647
  return 100_000 + (seed % 400_000)
}

/** Runs `step` that many times, and reports the cost of one, all threads counted. */
async function measure(name, times, step) {
  const [cpuBefore, start] = [process.cpuUsage(), performance.now()]
  let peak = process.memoryUsage.rss()
  const sample = () => {
    peak = Math.max(peak, process.memoryUsage.rss())
  }
  const sampler = setInterval(sample, 20)
  for (let index = 0; index < times; index++) await step(index)
  clearInterval(sampler)
  sample()
  const { user, system } = process.cpuUsage(cpuBefore)
  const each = (ms) => `${(ms / times).toFixed(times > 1 ? 3 : 0)} ms`.padStart(10)
  const costs = `cpu ${each((user + system) / 1000)}  wall ${each(performance.now() - start)}`
  console.log(`${name.padEnd(32)}${costs}  memory ${megabytes(peak)}  file ${megabytes(store.fileBytes)}`)
}

async function scenario(name, run) {
  const dir = join(root, name)
  console.log(`\n${name}`)
  const open = async () => {
    store = await openStore(dir)
  }
  await measure('first start', 1, open)
  await run(dir, () => store.close().then(() => measure('restart', 1, open)))
  await store.close()
  rmSync(dir, { recursive: true })
}

async function readAll(table) {
  let rows = 0
  for await (const page of store.read(table)) rows += page.length
  if (rows === 0) throw new Error(`Read nothing from ${table}`)
}

const add = (key, size) => [put('bodies', key, size), put('ledgers', key, 100)]
const remove = (key) => ['bodies', 'ledgers'].map((table) => ({ table, key }))
const range = (from, count) => Array.from({ length: count }, (_, index) => from + index)

try {
  await scenario('churn', async () => {
    let key = 0
    const turn = (size) => store.commit([...add(key, size), ...(++key > 20 ? remove(key - 21) : [])])
    for (let round = 0; round < 3; round++) await measure('commit of 100 to 500 KB', 3000, () => turn(bodySize()))
    await measure('commit of 200 bytes', 3000, () => turn(200))
  })
  await scenario('1 GiB of large bodies', async (dir, restart) => {
    await measure('commit', 3600, (key) => store.commit(add(key, bodySize())))
    await restart()
    await measure('read all', 1, () => readAll('bodies'))
    await measure('check', 1, () => checkStore(dir))
    await measure('backup', 1, () => backUpStore(dir, join(dir, 'copy')))
    await measure('delete one', 3600, (key) => store.commit(remove(key)))
  })
  await scenario('a million 1 KiB bodies', async (_, restart) => {
    const batch = (index, write) => store.commit(range(index * 1000, 1000).map(write))
    await measure('commit of 1,000', 1000, (index) => batch(index, (key) => put('bodies', key, 1024)))
    await restart()
    await measure('read all', 1, () => readAll('bodies'))
    await measure('delete 1,000', 1000, (index) => batch(index, (key) => ({ table: 'bodies', key })))
  })
  await scenario('a million retained rows', async (_, restart) => {
    const batch = (index) => range(index * 100_000, 100_000).map((key) => put('retained', key, 100))
    await measure('commit of 100,000', 10, (index) => store.commit(batch(index)))
    await restart()
    await measure('read all', 1, () => readAll('retained'))
  })
} finally {
  rmSync(root, { recursive: true })
}
