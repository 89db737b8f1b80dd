// Imports 100,000 users while a client measures round trips, and reconnects 10,000 of them: node test/bench/users.js [USERS]
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import mqtt from 'mqtt'
import { requireBroker } from '../../dist/src/api/client/discovery.js'
import { inParallel } from '../../dist/src/pacing/in-parallel.js'

const USERS = Number(process.argv[2] ?? 100_000)
const HUBCTL = join(import.meta.dirname, '../../bin/run.js')
const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
const config = join(folder, 'hubctl.yml')
const roles = { device: { permissions: ['pub', 'sub'].map((action) => ({ action, permit: ['dev/%u/#'] })) } }
const cluster = process.env.NATS_URL && { name: 'bench', nats: [process.env.NATS_URL] }
const settings = { listen: ['tcp://127.0.0.1:0'], storage: { dir: join(folder, 'data') }, logger: { level: 'warn' } }
writeFileSync(config, JSON.stringify({ ...settings, roles, cluster }))

async function serve() {
  const child = spawn(process.execPath, [HUBCTL, 'serve', '--config', config], { stdio: ['ignore', 'ignore', 'pipe'] })
  let banner = ''
  while (!banner.includes('another terminal')) banner += await once(child.stderr, 'data')
  return { child, url: /listening +(\S+)/.exec(banner)[1], api: await requireBroker({ config }) }
}

/** Prints the work's time, and the broker's CPU time and memory. */
async function measure(label, work) {
  const cpu = () =>
    readFileSync(`/proc/${broker.child.pid}/stat`, 'utf8')
      .split(' ')
      .slice(13, 15)
      .reduce((a, b) => a + 10 * b, 0)
  const [startedAt, cpuBefore] = [performance.now(), cpu()]
  const result = await work()
  const rss = /VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${broker.child.pid}/status`, 'utf8'))[1] >> 10
  console.log(
    `${label}: ${Math.round(performance.now() - startedAt)} ms, broker CPU ${cpu() - cpuBefore} ms, ${rss} MiB`,
  )
  return result
}

async function addSome(prefix) {
  const times = []
  for (let index = 0; index < 101; index++) {
    const startedAt = performance.now()
    await broker.api.call('users.add', { username: `${prefix}${index}`, role: 'device' })
    times.push(performance.now() - startedAt)
  }
  console.log(`adding one, ${prefix}: median ${times.sort((a, b) => a - b)[50].toFixed(1)} ms`)
}

async function stop() {
  broker.child.kill()
  await once(broker.child, 'close')
}

let broker = await serve()
try {
  await measure('empty', () => addSome('before'))
  const client = await mqtt.connectAsync(
    broker.url,
    await broker.api.call('users.add', { username: 'probe', role: 'device' }),
  )
  const trips = []
  const probe = setInterval(() => {
    const sentAt = performance.now()
    client.publish('dev/probe/t', 'x', { qos: 1 }, () => trips.push(performance.now() - sentAt))
  }, 10)
  const file = join(folder, 'users.csv')
  writeFileSync(file, `username\n${Array.from({ length: USERS }, (_, index) => `meter-${index}\n`).join('')}`)
  const { stdout } = await measure(`importing ${USERS}`, () =>
    promisify(execFile)(process.execPath, [HUBCTL, 'users', 'import', file, '--role', 'device', '--config', config], {
      maxBuffer: 2 ** 30,
    }),
  )
  clearInterval(probe)
  await client.endAsync()
  trips.sort((a, b) => a - b)
  console.log(
    `round trips meanwhile: ${[0.5, 0.99, 1].map((share) => `p${100 * share} ${trips[Math.ceil(share * trips.length) - 1].toFixed(1)} ms`).join(', ')}`,
  )
  await addSome('after')

  await stop()
  const stoppedAt = performance.now()
  broker = await serve()
  console.log(`starting: ${Math.round(performance.now() - stoppedAt)} ms`)
  const logins = stdout.split('\n').slice(1, -1).slice(0, 10_000)
  await measure(`logging ${logins.length} in`, () =>
    inParallel(logins, 100, async (line) => {
      const [username, password] = line.split(',')
      await (await mqtt.connectAsync(broker.url, { username, password, reconnectPeriod: 0 }, false)).endAsync()
    }),
  )
} finally {
  await stop()
  rmSync(folder, { recursive: true })
}
