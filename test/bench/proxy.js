// What `hubctl proxy` costs in front of a broker, beside that broker's own cost and a bare pipe in Node.
// Usage: npm run build && node test/bench/proxy.js [cpu|latency|clients] [RUNS]     It needs Linux.
import { readFileSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { withBroker } from './brokers.js'
import { cpuSeconds } from './cpu.js'
import { connect, encode, publishPacket, subscribePacket, times } from './raw.js'

const [part = 'cpu', runs = 3] = process.argv.slice(2)
const ACKED = '--clients 50 --window 20 --batch 20 --topics 10'
const LOADS = {
  '50 pairs': ['--clients 50 --window 80 --batch 40 --topics 10', 2e6],
  '50 pairs, QoS 1': [`${ACKED} --qos 1`, 5e5],
  'Fan-out to 200': ['--load fan-out --clients 200 --window 200 --batch 50', 3e4],
  '200 devices, a message a write, QoS 1': ['--load fan-in --clients 200 --window 1 --batch 1 --qos 1', 8e4],
  '4 pairs, 64 KiB': ['--clients 4 --size 65536 --window 4 --batch 1', 1e4],
}

const ROUNDS = 20_000

const median = (values) => values.toSorted((one, other) => one - other)[values.length >> 1]
const row = (...cells) => console.log(`| ${cells.join(' | ')} |`)
const residentMiB = (pid) => Math.round(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024)

const withAll = (work) =>
  withBroker('hubctl', {}, (broker) =>
    withBroker('pipe', { config: broker }, (pipe) =>
      withBroker('proxy', { config: broker }, (proxy) => work({ broker, pipe, proxy })),
    ),
  )

/** Once to warm up, and then the median. */
async function microsEach({ ask, url, pid }, flags, messages) {
  const results = []
  for (let run = 0; run <= runs; run++) {
    const before = cpuSeconds(pid)
    const { completed } = await ask('bench', '--url', url, '--messages', `${messages}`, ...flags.split(' '))
    results.push((1e6 * (cpuSeconds(pid) - before)) / completed)
  }
  return `${median(results.slice(1)).toFixed(2)} µs`
}

/** From a publish to its delivery, so through the relay twice. The ways take turns, a message each millisecond. */
async function latencies(ways) {
  const clients = await Promise.all(ways.map(({ port }, index) => connect(port, `way${index}`)))
  let before
  const taken = ways.map(() => [])
  for (const [index, { ask }] of clients.entries()) await ask([subscribePacket([`way${index}`])], 'suback')
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, { ask }] of clients.entries()) {
      const packet = encode(publishPacket(`way${index}`, `${round}`.padEnd(100), round, { qos: 0 }))
      const start = performance.now()
      await ask([packet], 'publish')
      taken[index].push(1000 * (performance.now() - start))
    }
    await delay(1)
    if (round === ROUNDS / 2) before = ways.map(({ pid }) => cpuSeconds(pid))
  }
  await Promise.all(clients.map(({ close }) => close()))
  // The broker serves all three ways.
  const cpu = ways.map(({ pid }, index) => (2e6 * (cpuSeconds(pid) - before[index])) / ROUNDS / (index === 0 ? 3 : 1))
  row('Median time', ...taken.map((all) => `${Math.round(median(all.slice(ROUNDS / 2)))} µs`))
  row('CPU time', ...cpu.map((micros) => `${Math.round(micros)} µs`))
}

async function hold({ port, pid, ask }, count) {
  const [before, clients] = [residentMiB(pid), []]
  while (clients.length < count)
    clients.push(...(await Promise.all(times(100, (n) => connect(port, `c${clients.length + n}`)))))
  const echoes = await Promise.all(
    clients.map(async (client, index) => {
      await client.ask([subscribePacket([`t/${index}`])], 'suback')
      return client.ask([publishPacket(`t/${index}`, 'x', 0, { qos: 0 })], 'publish')
    }),
  )
  await delay(2000)
  const listed = (await ask('status')).clients
  row(`${listed} clients`, `${echoes.flat().length} messages came back`, `${before} MiB, then ${residentMiB(pid)} MiB`)
  for (const { socket } of clients) socket.destroy()
}

if (part === 'cpu') {
  row('Load', 'hubctl serve', 'A bare pipe', 'hubctl proxy')
  for (const [name, [flags, messages]] of Object.entries(LOADS)) {
    if (!name.includes(process.env.LOAD ?? '')) continue
    await withAll(async (ways) => {
      const cells = []
      for (const way of Object.values(ways)) cells.push(await microsEach(way, flags, messages))
      row(name, ...cells)
    })
  }
} else if (part === 'latency') {
  row('', 'hubctl serve', 'A bare pipe', 'hubctl proxy')
  await withAll((ways) => latencies(Object.values(ways)))
} else await withAll(({ proxy }) => hold(proxy, 5000))
