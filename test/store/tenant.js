// Uses a store from a process of its own, as a broker would: `node tenant.js SCENARIO DIR`. Needs the build.
import { openSync, rmSync, writeFileSync, writeSync } from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { backUpStore } from '../../dist/src/store/backup.js'
import { checkStore } from '../../dist/src/store/check.js'
import { openStore } from '../../dist/src/store/lmdb-store.js'

const [scenario, dir] = process.argv.slice(2)
const say = (line) => writeSync(1, `${line}\n`)
const body = (key, size = 200_000) => ({ table: 'bodies', key, value: Buffer.alloc(size, key) })
const tell = (error) => say(`${error.constructor.name}: ${error.message}`)

async function open() {
  const store = await openStore(dir)
  say('open')
  return store
}

function fillDisk() {
  try {
    writeFileSync(`${dir}.filler`, Buffer.alloc(32 << 20))
  } catch {
    say('filled')
  }
}

const scenarios = {
  async hold() {
    await open()
    await setTimeout(60_000)
  },

  async unprivileged() {
    if (process.getuid() === 0) process.setuid(65534)
    await open()
  },

  async noDescriptors() {
    const store = await open()
    try {
      for (;;) openSync('/dev/null')
    } catch {
      await store.commit(Array.from({ length: 300 }, (_, key) => body(key, 10)))
      say('committed')
    }
  },

  async three() {
    const store = await open()
    for (const key of [0, 1, 2]) {
      await store.commit([body(key)])
      say('committed')
    }
  },

  async small() {
    const store = await open()
    for (const key of [0, 1, 2, 3]) {
      await store.commit([body(key, 100)])
      say('committed')
    }
  },

  /** Keeps the last 40 bodies, and the newest key in a session. */
  async churn() {
    const store = await open()
    let key = 0
    for await (const [row] of store.read('sessions')) key = Number(row.value.toString()) + 1
    for (const end = key + 20_000; key < end; key++) {
      const writes = [body(key, 3000 + (key % 7) * 9000), { table: 'sessions', key: 0, value: Buffer.from(`${key}`) }]
      await store.commit(key < 40 ? writes : [...writes, { table: 'bodies', key: key - 40 }])
      say(key)
    }
  },

  async overrun() {
    const store = await open()
    let key = 0
    try {
      for (; key < 100; key++) await store.commit([{ table: 'sessions', key, value: Buffer.from('x') }, body(key)])
    } catch (error) {
      tell(error)
    }
    await store.commit([{ table: 'bodies', key: 0 }])
    const { ok, tables } = await checkStore(dir)
    say(`whole ${ok && tables.sessions.rows === key && tables.bodies.rows === key - 1}`)
  },

  async drain() {
    const store = await open()
    let key = 0
    while (!store.shortage) await store.commit([body(key++)])
    say(store.shortage)
    await store.commit([body(key++)])
    while (key > 0) await store.commit([{ table: 'bodies', key: --key }])
    while (store.shortage) await setTimeout(10)
    say('recovered')
  },

  async crowdedOut() {
    const store = await open()
    await store.commit([body(0)])
    fillDisk()
    await store.commit([body(1)]).catch(tell)
    say(store.shortage)
    await backUpStore(dir, `${dir}.backup`).catch(tell)
    await store.close()
    const again = await open()
    rmSync(`${dir}.filler`)
    await again.commit([body(1)])
    say(`rows ${(await checkStore(dir)).tables.bodies.rows}`)
  },

  async fullFromTheStart() {
    fillDisk()
    await openStore(dir).catch(tell)
    rmSync(`${dir}.filler`)
    await open()
  },
}

await scenarios[scenario]().catch(tell)
