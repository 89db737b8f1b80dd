// The broker's CPU time for each delivery, beside FlashMQ and Mosquitto if they are on the path, and then with features on.
// Usage: npm run build && node test/bench/peers.js [peers|features|cluster] [RUNS]     It needs Linux and two processors.
import { writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { installed, withBroker } from './brokers.js'
import { cpuSeconds } from './cpu.js'

const [part = 'peers', runs = 3] = process.argv.slice(2)
const PAIRS = '--clients 50 --window 80 --batch 40 --topics 10'
const ACKED = '--clients 50 --window 20 --batch 20 --topics 10'

/** The flags of `hubctl bench`, and about how many messages take a second or two. */
const LOADS = {
  'One stream': ['--clients 1 --window 4000 --batch 500', 4e6],
  '50 pairs': [PAIRS, 4e6],
  '50 pairs, 1,000,000 topics': [`${PAIRS.replace('--topics 10', '--topics 20000')}`, 4e6],
  'Fan-out to 200': ['--load fan-out --clients 200 --window 200 --batch 50', 6e4],
  'Fan-out to 200, QoS 1': ['--load fan-out --clients 200 --window 200 --batch 50 --qos 1', 3e4],
  '50 pairs, QoS 1': [`${ACKED} --qos 1`, 15e5],
  '50 pairs, QoS 2': [`${ACKED} --qos 2`, 1e6],
  '200 persistent pairs, QoS 1': [`${ACKED.replace('50', '200')} --qos 1 --persistent`, 15e5],
  '1,000 devices, a message a write, QoS 1': ['--load fan-in --clients 1000 --window 1 --batch 1 --qos 1', 4e5],
  '4 pairs, 64 KiB': ['--clients 4 --size 65536 --window 4 --batch 1', 3e4],
}

const hook = join(tmpdir(), 'hubctl-bench-hook.mjs')
const permit = [...Array.from({ length: 999 }, (_, index) => `site${index}/+/state/#`), 'bench/#']
const route = (topic) => ({ subscriptions: [{ source: { topic: 'bench/#' }, target: { topic } }] })
/** A config, and more flags. */
const FEATURES = {
  Plain: [{}],
  'MQTT 3.1.1': [{}, '--protocol 3.1.1'],
  '1,000 permits': [{ anonymous: { permissions: ['pub', 'sub'].map((action) => ({ action, permit })) } }],
  'A route that also copies each message': [route('copy')],
  'Delivery through a route with a capture': [route('copy/{1}'), '--prefix bench --sub-prefix copy'],
  'A publish hook that does nothing': [{ plugins: [{ module: hook }] }],
}

/** Once to warm up, and once to count. `ask` throws unless every delivery was right. */
async function measure({ ask, url }, pids, flags, messages) {
  const run = () => ask('bench', '--url', url, '--messages', `${messages}`, ...flags.trim().split(' '))
  const spent = () => pids.reduce((sum, pid) => sum + cpuSeconds(pid), 0)
  await run()
  const before = spent()
  const { completed, rate } = await run()
  return { micros: (1e6 * (spent() - before)) / completed, rate }
}

async function medianOf(once) {
  const results = []
  for (let run = 0; run < runs; run++) results.push(await once())
  return results.sort((one, other) => one.micros - other.micros)[results.length >> 1]
}

const alone = (kind, config, flags, messages) =>
  medianOf(() => withBroker(kind, { config, core: 0 }, (broker) => measure(broker, [broker.pid], flags, messages)))

const twoNodes = (flags, messages) =>
  withBroker('nats', {}, (nats) => {
    const node = (name) => ({ config: { name, cluster: { name: 'bench', nats: [`nats://127.0.0.1:${nats.port}`] } } })
    return withBroker('hubctl', node('a'), (a) =>
      withBroker('hubctl', node('b'), (b) =>
        measure(a, [nats.pid, a.pid, b.pid], `${flags} --sub-url ${b.url}`, messages),
      ),
    )
  })

const cell = ({ micros, rate }) => `${micros.toFixed(2)} µs, ${Math.round(rate / 1000)}k/s`
const row = (...cells) => console.log(`| ${cells.join(' | ')} |`)

if (part === 'peers') {
  const kinds = ['hubctl', ...['flashmq', 'mosquitto'].filter(installed)]
  row('Load', ...kinds)
  for (const [name, [flags, messages]] of Object.entries(LOADS)) {
    const cells = []
    for (const kind of kinds)
      cells.push(cell(await alone(kind, {}, flags, kind === 'mosquitto' ? messages / 10 : messages)))
    row(name, ...cells)
  }
} else if (part === 'features') {
  writeFileSync(hook, "export default (hub) => hub.hooks.add('message.publish', () => {})\n")
  for (const [name, [config, flags = '']] of Object.entries(FEATURES)) {
    row(name, cell(await alone('hubctl', config, `${PAIRS} ${flags}`, 1e6)))
  }
} else {
  row('QoS 0', cell(await medianOf(() => twoNodes('--window 2000', 1e6))))
  row('QoS 1', cell(await medianOf(() => twoNodes('--window 2000 --qos 1', 5e5))))
  row('QoS 1, persistent', cell(await medianOf(() => twoNodes('--window 2000 --qos 1 --persistent', 3e5))))
  row('QoS 2, persistent', cell(await medianOf(() => twoNodes('--window 2000 --qos 2 --persistent', 2e5))))
}
