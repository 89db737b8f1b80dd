// How long each command holds up a broker with 10,000 clients, 100,000 subscriptions and 100,000 retained topics.
// Usage: npm run build && node test/bench/commands.js
import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { generate } from 'mqtt-packet'
import { loadConfig } from '../../dist/src/config/load.js'
import { Hub } from '../../dist/src/hub.js'

const CLIENTS = 10_000
const EACH = 10
const RUN = join(import.meta.dirname, '../../bin/run.js')

async function populate(port) {
  for (let client = 0; client < CLIENTS; client++) {
    const clientId = `device-${(client * 7919) % CLIENTS}`
    const topics = Array.from({ length: EACH }, (_, index) => `${clientId}/${index}`)
    const packets = [
      { cmd: 'connect', clientId, keepalive: 0 },
      { cmd: 'subscribe', messageId: 1, subscriptions: topics.map((topic) => ({ topic: `in/${topic}`, qos: 1 })) },
      ...topics.map((topic) => ({
        cmd: 'publish',
        topic: `out/${topic.replace('/', '-')}`,
        payload: '{"temp":21.5}',
        retain: true,
      })),
    ]
    const socket = connect(port, '127.0.0.1').on('error', () => {})
    socket.write(Buffer.concat(packets.map((packet) => generate(packet))))
    await once(socket, 'data')
  }
  process.send('ready')
}

/** The longest gap between timer ticks. Of each gap only the processor time counts, so that a busy machine adds none. */
async function longestStall(work) {
  const read = () => ({
    wall: performance.now(),
    cpu: Object.values(process.cpuUsage()).reduce((a, b) => a + b) / 1000,
  })
  let last = read()
  let longest = 0
  const ticker = setInterval(() => {
    const now = read()
    longest = Math.max(longest, Math.min(now.wall - last.wall, now.cpu - last.cpu))
    last = now
  }, 1)
  await work()
  clearInterval(ticker)
  return longest
}

async function measure() {
  const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
  const file = join(folder, 'hubctl.yml')
  process.env.HUBCTL_RUNTIME_DIR = folder
  writeFileSync(
    file,
    JSON.stringify({
      listen: ['tcp://127.0.0.1:0'],
      storage: { dir: join(folder, 'data') },
      logger: { level: 'error' },
    }),
  )
  const hub = await Hub.start(loadConfig(file).config)
  const devices = fork(import.meta.filename, [new URL(hub.listeners.list()[0].url).port])
  await once(devices, 'message')
  await hub.broker.saved()
  // Lets the garbage of the set-up be collected first.
  await setTimeout(5000)
  const commands = [
    'status',
    'status --runtime',
    'clients list',
    'clients list --busiest --limit 10',
    'clients show device-1',
    'sessions list --json',
    'subscriptions list',
    'subscriptions list --json --sort filter',
    'topics list --busiest',
    'trie',
    'trie --json',
    'retained list',
    'retained list --sort newest --limit 10',
    'retained export --output all.jsonl',
    'retained delete # --yes',
    'retained import all.jsonl',
    'doctor',
    'reload',
    'clients kick device-1',
    `listeners restart ${hub.listeners.list()[0].url}`,
  ]
  console.log('stall ms  took ms  exit  command')
  for (const command of commands) {
    const started = performance.now()
    const child = spawn(process.execPath, [RUN, ...command.split(' ')], { cwd: folder, stdio: 'ignore' })
    const stall = await longestStall(() => once(child, 'close'))
    const took = performance.now() - started
    console.log(
      `${stall.toFixed(0).padStart(8)} ${took.toFixed(0).padStart(8)} ${String(child.exitCode).padStart(5)}  ${command}`,
    )
  }
  devices.kill()
  await hub.stop()
  rmSync(folder, { recursive: true })
}

await (process.send ? populate(Number(process.argv[2])) : measure())
