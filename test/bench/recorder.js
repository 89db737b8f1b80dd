// What recording costs, and how fast questions are answered: `npm run build && node test/bench/recorder.js [cost | ask]`.
// 1,000 devices publish 100 bytes of JSON to one subscriber. Clients are wires in memory, and time is simulated.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import mqttPacket from 'mqtt-packet'
import { configFrom } from '../../dist/src/config/load.js'
import { Hub } from '../../dist/src/hub.js'

const DEVICES = 1000
const MIB = 2 ** 20
const cpuMs = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000
const encode = (packet) => mqttPacket.generate(packet, { protocolVersion: 4 })

async function start(dir, recorder, now) {
  const deferred = []
  const clock = { now, monotonic: () => clock.now, wall: () => Math.floor(clock.now), after: setTimeout }
  clock.defer = (task) => (clock.loaded ? deferred.push(task) : setImmediate(task))
  const config = configFrom({ listen: ['tcp://127.0.0.1:0'], storage: { dir }, recorder, logger: { level: 'error' } })
  const hub = await Hub.start(config, { clock })
  const client = (clientId) => {
    const peer = { address: '127.0.0.1', port: 1, listener: 'memory', loopback: true }
    const connection = hub.broker.accept({ peer, buffered: 0, write() {}, close() {} })
    const read = (bytes) => connection.received(bytes, bytes.length)
    read(encode({ cmd: 'connect', protocolVersion: 4, clientId, keepalive: 0 }))
    return read
  }
  client('historian')(encode({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 'plant/#', qos: 0 }] }))
  const devices = Array.from({ length: DEVICES }, (_, index) => {
    const payload = `{"ts":0000000000000,"temp":00.000,"pressure":0000.00,"flow":000.000,"state":"running","unit":"${`${index}`.padStart(4, '0')}"}`
    const packet = encode({ cmd: 'publish', topic: `plant/line${index % 10}/pump${index}/state`, payload })
    const start = packet.length - payload.length
    // The last digits of each reading change; none begins with 0, which JSON forbids.
    const digits = [...payload.slice(0, 70).matchAll(/0+/g)].flatMap(({ index, 0: { length } }) => {
      packet.fill('1', start + index, start + index + length)
      return [1, 2, 3].filter((back) => back < length).map((back) => start + index + length - back)
    })
    return { read: client(`pump${index}`), packet, digits }
  })
  let next = 0
  /** One simulated second. */
  async function publish(count, perTurn) {
    await new Promise(setImmediate)
    clock.loaded = true
    for (let sent = 1; sent <= count; sent++) {
      const { read, packet, digits } = devices[next++ % DEVICES]
      for (const at of digits) packet[at] = 0x30 + Math.floor(10 * Math.random())
      read(packet)
      if (sent % perTurn !== 0) continue
      while (deferred.length > 0) deferred.shift()()
      clock.now += (1000 * perTurn) / count
    }
    clock.loaded = false
    // Its timer runs on real time.
    clearTimeout(hub.recorder.recorder.timer)
    hub.recorder.recorder.endPeriod()
    await hub.recorder.recorder.writer.position()
  }
  return { hub, clock, publish }
}

async function cost(dir) {
  const brokers = [await start(join(dir, 'off'), { max: 0 }, Date.now()), await start(join(dir, 'on'), {}, Date.now())]
  const times = [[], []]
  for (let second = 0; second < 30; second++) {
    for (const [index, { publish }] of brokers.entries()) {
      const before = cpuMs()
      await publish(20_000, 2)
      times[index].push(cpuMs() - before)
    }
  }
  const [off, on] = times.map((each) => each.slice(10).reduce((sum, ms) => sum + ms) / 20)
  console.log(`20,000 messages a second: recording takes ${((on - off) / 10).toFixed(1)}% of a core`)
  for (const { hub } of brokers) await hub.stop()
}

async function ask(dir) {
  const { hub, clock, publish } = await start(dir, {}, Date.now() - 86_400_000)
  const folder = join(dir, 'recording')
  const size = () => readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0)
  let messages = 0
  for (; messages % 100_000 !== 0 || messages === 0 || size() < 250 * MIB; messages += 10_000) {
    await publish(10_000, 10)
    clock.now += 49_000
  }
  console.log(`${messages} messages, 200 a second on average, take ${Math.round(size() / MIB)} MiB`)
  const questions = [
    ['plant/line7/pump7/state', '--since', '1h'],
    ['--client', 'pump7', '--since', '1h'],
    ['plant/line7/pump7/state', '--since', '7d'],
    ['no/such/topic', '--since', '7d'],
    ['--problems', '--since', '7d'],
    ['--where', 'temp > 99', '--since', '1h'],
    ['--since', '1h'],
  ]
  for (const question of questions) {
    const lag = monitorEventLoopDelay({ resolution: 1 })
    const [started, before] = [performance.now(), cpuMs()]
    lag.enable()
    const script = 'TIMEFORMAT="%U %S"; time node bin/run.js trace "$@" --until now --json | wc -l'
    const child = spawn('bash', ['-c', script, '-', ...question])
    const [lines, time] = (
      await Promise.all([child.stdout.toArray(), child.stderr.toArray(), once(child, 'close')])
    ).map((chunks) => chunks.join('').trim())
    const command = time
      .split('\n')
      .at(-1)
      .split(' ')
      .reduce((sum, seconds) => sum + 1000 * seconds, 0)
    const took = `${Math.round(performance.now() - started)} ms (CPU: broker ${Math.round(cpuMs() - before)}, command ${Math.round(command)})`
    console.log(`trace ${question.join(' ')}: ${lines} lines in ${took}; longest lag ${Math.round(lag.max / 1e6)} ms`)
  }
  await hub.stop()
}

for (const measure of [cost, ask].filter(({ name }) => name === (process.argv[2] ?? name))) {
  const dir = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
  await measure(dir).finally(() => rmSync(dir, { recursive: true }))
}
