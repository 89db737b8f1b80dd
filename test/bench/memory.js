// What each kind of state really takes, beside what limits.state counts for it: `npm run build && node test/bench/memory.js`.
// "Counted" must be no less than "Real", or a small machine could run out of heap: see COST in src/broker/runtime/memory-budget.ts.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { connect, publishPacket, subscribePacket, times } from './raw.js'

const PERSISTENT = { persistent: true }

async function publish(port, count, make) {
  const client = await connect(port, 'publisher')
  for (let at = 0; at < count; at += 1000) {
    await client.ask(
      times(1000, (index) => make(at + index)),
      'puback',
      1000,
    )
  }
}

async function clients(port, count, options, filtersOf, properties) {
  for (let at = 0; at < count; at += 100) {
    const all = times(100, async (index) => {
      const client = await connect(port, `device-${at + index}`, options)
      const filters = filtersOf?.(at + index)
      if (filters) await client.ask([subscribePacket(filters, properties)], 'suback')
      if (options.persistent) await client.close()
    })
    await Promise.all(all)
  }
}

const retained = (topicOf, size, fields) => (port, count) =>
  publish(port, count, (index) => publishPacket(topicOf(index), Buffer.alloc(size), index, { retain: true, ...fields }))
const subscribed = (filterOf, properties) => (port, count) =>
  clients(port, count / 100, PERSISTENT, (client) => times(100, (each) => filterOf(100 * client + each)), properties)
const queued = (size) => async (port, count) => {
  await (await connect(port, 'reader', PERSISTENT)).ask([subscribePacket(['t']), { cmd: 'disconnect' }], 'suback')
  await publish(port, count, (index) => publishPacket('t', Buffer.alloc(size), index))
}
const deep = (index) => `${index}${'/a'.repeat(127)}`
const EXPIRING = { properties: { messageExpiryInterval: 3600 } }
const WILL = { will: { topic: 'status/device', payload: Buffer.from('offline'), qos: 1 } }

/** How many to make, and how. */
const CASES = {
  Connection: [3000, (port, count) => clients(port, count, {})],
  'Connection with a will': [3000, (port, count) => clients(port, count, WILL)],
  'Offline session': [4000, (port, count) => clients(port, count, PERSISTENT)],
  'Subscription, a filter of its own': [50_000, subscribed((index) => `site/device-${index}/command/#`)],
  'Subscription, a common filter': [50_000, subscribed((index) => `site/all/${index % 100}`)],
  'Subscription with an identifier': [50_000, subscribed((index) => `d/${index}`, { subscriptionIdentifier: 1 })],
  'Shared subscription': [50_000, subscribed((index) => `$share/workers/jobs/${index}`)],
  'Subscription of 128 levels': [10_000, subscribed(deep)],
  'Retained topic': [100_000, retained((index) => `site/device-${index}/state`, 10)],
  'Retained topic that expires': [100_000, retained((index) => `d/${index}`, 10, EXPIRING)],
  'Retained topic of 1 KiB': [50_000, retained((index) => `site/device-${index}/state`, 1024)],
  'Retained topic of 128 levels': [3000, retained(deep, 10)],
  'Queued message': [500_000, queued(10)],
}

async function serve(dir) {
  const { configFrom } = await import('../../dist/src/config/load.js')
  const { Hub } = await import('../../dist/src/hub.js')
  const hub = await Hub.start(
    configFrom({ listen: ['tcp://127.0.0.1:0'], storage: { dir }, logger: { level: 'error' } }),
  )
  const { broker } = hub
  // The cache of recent topics has a fixed size, and is not part of the budget.
  broker.recentTopics.note = () => {}
  process.send(Number(new URL(hub.listeners.list()[0].url).port))
  process.on('message', async () => {
    await broker.saved()
    globalThis.gc()
    const tables = [broker.subscriptions, broker.retained].map(({ trie }) => trie.table)
    const trieBytes = tables.reduce((sum, { rows, buckets }) => sum + rows.byteLength + buckets.byteLength, 0)
    const real = process.memoryUsage().heapUsed + 40 * broker.backlog.slots.count + trieBytes
    process.send({ real, counted: broker.memory.bytes })
  })
}

async function measure(name, [count, make]) {
  const dir = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
  const env = { ...process.env, HUBCTL_RUNTIME_DIR: dir }
  const child = fork(import.meta.filename, ['serve', join(dir, 'data')], { execArgv: ['--expose-gc'], env })
  const figures = async () => child.send('figures') && (await once(child, 'message'))[0]
  try {
    const [port] = await once(child, 'message')
    await clients(port, 100, PERSISTENT, () => ['warm-up'])
    const before = await figures()
    await make(port, count)
    const after = await figures()
    const each = (kind) => `${Math.round((after[kind] - before[kind]) / count)} B`
    console.log(`| ${name} | ${each('real')} | ${each('counted')} |`)
  } finally {
    child.kill('SIGKILL')
    await once(child, 'exit')
    rmSync(dir, { recursive: true, force: true })
  }
}

if (process.argv[2] === 'serve') await serve(process.argv[3])
else {
  console.log('| Each | Real | Counted |')
  for (const [name, each] of Object.entries(CASES)) if (name.includes(process.argv[2] ?? '')) await measure(name, each)
}
