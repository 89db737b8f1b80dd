// What trace, doctor and route-test cost: `npm run build && node test/bench/inspector.js [flow|keep-up|large]`.
// Clients are wires in memory, so the broker's own work is all that is measured, and overheads look their largest.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setImmediate, setTimeout } from 'node:timers/promises'
import { ApiClient } from '../../dist/src/api/client/client.js'
import { configFrom } from '../../dist/src/config/load.js'
import { Hub } from '../../dist/src/hub.js'
import { encode } from '../../dist/src/mqtt/control.js'
import { cpuMs } from './cpu.js'

const folder = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
process.env.HUBCTL_RUNTIME_DIR = folder
const permissions = [
  { action: 'pub', permit: ['#'], deny: ['denied/#'] },
  { action: 'sub', permit: ['#'] },
]
const settings = { listen: ['tcp://127.0.0.1:0'], storage: { dir: folder }, logger: { level: 'error' } }
const hub = await Hub.start(configFrom({ ...settings, anonymous: { permissions } }))
const api = new ApiClient({ socketPath: hub.api.socketPath })
const range = (count) => Array.from({ length: count }, (_, index) => index)
const bytesOf = (packets) => Buffer.concat(packets.map((packet) => encode(packet, 4)))
const publish = (topic, more) => ({ cmd: 'publish', topic, payload: '{"temp":21.5,"unit":"C"}', ...more })

/** Returns a function that feeds the connection bytes. */
function client(clientId, filters = []) {
  const peer = { address: '127.0.0.1', port: 1, listener: 'memory', loopback: true }
  const connection = hub.broker.accept({ peer, buffered: 0, write() {}, pause() {}, resume() {}, close() {} })
  const send = (bytes) => connection.received(bytes, bytes.length)
  send(bytesOf([{ cmd: 'connect', clientId, keepalive: 0 }]))
  for (const topic of filters) send(bytesOf([{ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 0 }] }]))
  return send
}

async function flow() {
  const send = client('publisher')
  client('one', ['pair/#'])
  for (const index of range(50)) client(`fan-${index}`, ['fan/#'])
  const loads = [
    ['one to one', 1, (index) => `pair/${index % 10}`],
    ['one to 50', 50, () => 'fan/out'],
    ['denied, one topic', 1, () => 'denied/x'],
    ['denied, all different', 1, (index) => `denied/${index}`],
  ]
  for (const [name, copies, topicOf] of loads) {
    const batch = bytesOf(range(1000 / copies).map((index) => publish(topicOf(index))))
    const run = async () => {
      for (const _ of range(200)) await setImmediate(send(batch))
    }
    const [plain, traced] = [[], []]
    for (const _ of range(15)) {
      plain.push(await cpuMs(run))
      const trace = api.stream('trace', { filters: ['other/#'] })
      await trace.next()
      traced.push(await cpuMs(run))
      await trace.return()
      while (hub.broker.events.routed.heard) await setTimeout(1)
    }
    const each = (times) => `${(5 * Math.min(...times)).toFixed(0)} ns`
    console.log(`${name.padEnd(24)}${each(plain)} each; with a trace that matches nothing, ${each(traced)}`)
  }
}

async function keepUp() {
  const send = client('steady')
  client('reader', ['steady/#'])
  const batch = bytesOf(range(1000).map((index) => publish(`steady/${index}`)))
  for (const flags of [['--json'], []]) {
    const run = join(import.meta.dirname, '../../bin/run.js')
    const script = `"$0" "$@" | grep -c skipped; times`
    const trace = spawn('sh', ['-c', script, process.execPath, run, 'trace', 'steady/#', '--timeout', '6s', ...flags])
    let output = ''
    trace.stdout.on('data', (text) => {
      output += text
    })
    while (!hub.broker.events.routed.heard) await setTimeout(10)
    const start = performance.now()
    const spent = await cpuMs(async () => {
      for (const index of range(300)) await setTimeout(Math.max(1, start + 10 * index - performance.now()), send(batch))
    })
    await once(trace, 'close')
    const [skips, , reader] = output.split('\n')
    console.log(
      `trace ${flags} of 300,000 messages in 3 s: broker ${spent.toFixed(0)} ms of CPU, reader ${reader}, ${skips} gaps`,
    )
  }
}

async function large() {
  for (const index of range(10_000)) {
    const send = client(`device-${index}`, ['all/#', ...range(9).map((each) => `plant/device-${index}-${each}/temp`)])
    send(bytesOf(range(10).map((each) => publish(`Plant/device-${index}-${each}/set`, { retain: true }))))
    if (index % 100 === 0) await hub.broker.saved()
  }
  const calls = [
    ['doctor', () => api.call('doctor', {})],
    ['route-test, to all', () => api.call('route-test', { topic: 'all/x' })],
    ['route-test, a typo', () => api.call('route-test', { topic: 'plant/devise-77-1/temp' })],
    [
      'trace --since',
      async () => {
        for await (const { type } of api.stream('trace', { since: 600_000 })) if (type === 'live') break
      },
    ],
  ]
  for (const [name, call] of [...calls, ...calls]) {
    let [running, longest] = [true, 0]
    const watching = (async () => {
      while (running) longest = Math.max(longest, await cpuMs(setImmediate))
    })()
    const start = performance.now()
    await call()
    running = false
    await watching
    console.log(
      `${name.padEnd(24)}${(performance.now() - start).toFixed(0)} ms; longest turn ${longest.toFixed(1)} ms of CPU`,
    )
  }
}

try {
  for (const [name, run] of Object.entries({ flow, 'keep-up': keepUp, large })) {
    if (name === (process.argv[2] ?? name)) await run()
  }
} finally {
  await hub.stop()
  rmSync(folder, { recursive: true })
}
