// Broker CPU for each delivery over each transport, beside Mosquitto: `npm run build && node test/bench/transports.js`.
// The load is pairs of clients at QoS 1, with several packets a write. Needs Linux, mosquitto and openssl.
// With the argument `storm`, it measures new TLS connections instead.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { tmpdir, userInfo } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect as connectTls } from 'node:tls'
import { generate } from 'mqtt-packet'
import { createWebSocketStream, WebSocket } from 'ws'

const SCHEMES = ['tcp', 'ssl', 'ws', 'wss']
const PAIRS = 50
/** Mosquitto allows 20 unacknowledged messages by default. */
const BATCH = 20
const PAYLOAD_BYTES = 64
const WARM_UP_MS = 1500
const MEASURE_MS = 2000
const RUNS = 3
const ACK_BYTES = 4
const STORM_CLIENTS = 3000
const STORM_AT_ONCE = 50

const storm = process.argv[2] === 'storm'

const folder = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
const [cert, key, configFile] = ['cert.pem', 'key.pem', 'config'].map((name) => join(folder, name))

const BROKERS = {
  hubctl: {
    command: [process.execPath, join(import.meta.dirname, '../../bin/run.js'), 'serve', '--config', configFile],
    config: (ports) =>
      JSON.stringify({
        listen: SCHEMES.map((scheme) => `${scheme}://127.0.0.1:${ports[scheme]}`),
        certificate: { cert, key },
        storage: { dir: join(folder, 'data') },
      }),
  },
  mosquitto: {
    command: ['mosquitto', '-c', configFile],
    config: (ports) =>
      [
        `user ${userInfo().username}\nallow_anonymous true\nlog_dest none`,
        ...SCHEMES.flatMap((scheme) => [
          `listener ${ports[scheme]} 127.0.0.1\nsocket_domain ipv4`,
          scheme.startsWith('ws') ? 'protocol websockets' : '',
          ['ssl', 'wss'].includes(scheme) ? `certfile ${cert}\nkeyfile ${key}` : '',
        ]),
        '',
      ].join('\n'),
  },
}

async function freePorts() {
  const servers = SCHEMES.map(() => createServer().listen(0, '127.0.0.1'))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  const ports = Object.fromEntries(SCHEMES.map((scheme, index) => [scheme, servers[index].address().port]))
  for (const server of servers) server.close()
  return ports
}

async function untilListening(port) {
  for (let attempt = 0; attempt < 100; attempt++) {
    const socket = connect(port, '127.0.0.1')
    try {
      await once(socket, 'connect')
      return socket.destroy()
    } catch {
      await sleep(100)
    }
  }
  throw new Error(`Nothing listens on port ${port}`)
}

/** Of all its threads. */
function cpuMicroseconds(pid) {
  const nanoseconds = (thread) => Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10)
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + nanoseconds(thread), 0) / 1000
}

async function request(stream, packet) {
  stream.write(generate(packet))
  await once(stream, 'data')
}

async function client(scheme, port, clientId) {
  const options = { host: '127.0.0.1', port, ca: readFileSync(cert) }
  const stream = scheme.startsWith('ws')
    ? createWebSocketStream(
        new WebSocket(`${scheme}://127.0.0.1:${port}`, 'mqtt', { ...options, perMessageDeflate: false }),
      )
    : (scheme === 'ssl' ? connectTls : connect)(options).setNoDelay()
  await request(stream, { cmd: 'connect', clientId, keepalive: 0 })
  return stream
}

/** Sends a batch each time the last has been acknowledged and delivered, and checks that each message comes in order. */
async function startPair(scheme, port, index, tally) {
  const topic = `bench/${index}`
  const [publisher, subscriber] = [await client(scheme, port, `pub${index}`), await client(scheme, port, `sub${index}`)]
  await request(subscriber, { cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 1 }] })
  const payload = Buffer.alloc(PAYLOAD_BYTES)
  const packets = Array.from({ length: BATCH }, (_, n) =>
    generate({ cmd: 'publish', topic, qos: 1, messageId: n + 1, payload }),
  )
  const size = packets[0].length
  const payloadAt = size - PAYLOAD_BYTES
  let [sent, received, ackBytes, unread] = [0, 0, 0, Buffer.alloc(0)]

  function sendIfDone() {
    if (tally.stopped || received < sent || ackBytes < sent * ACK_BYTES) return
    const batch = Buffer.concat(packets)
    for (let at = 0; at < batch.length; at += size) batch.writeUInt32BE(sent++, at + payloadAt)
    publisher.write(batch)
  }
  publisher.on('data', (bytes) => {
    ackBytes += bytes.length
    sendIfDone()
  })
  subscriber.on('data', (bytes) => {
    unread = Buffer.concat([unread, bytes])
    const count = Math.floor(unread.length / size)
    const acks = Buffer.allocUnsafe(count * ACK_BYTES)
    for (let n = 0; n < count; n++) {
      const at = n * size + payloadAt
      if (unread.readUInt32BE(at) !== received++) throw new Error(`A message of ${topic} was lost or repeated`)
      acks.writeUInt32BE(0x4002_0000 + unread.readUInt16BE(at - 2), n * ACK_BYTES)
    }
    unread = unread.subarray(count * size)
    tally.deliveries += count
    if (count > 0) subscriber.write(acks)
    sendIfDone()
  })
  sendIfDone()
  return [publisher, subscriber]
}

async function costOfDelivery(pid, scheme, port) {
  const tally = { deliveries: 0, stopped: false }
  const pairs = await Promise.all(Array.from({ length: PAIRS }, (_, n) => startPair(scheme, port, n, tally)))
  await sleep(WARM_UP_MS)
  const before = { cpu: cpuMicroseconds(pid), deliveries: tally.deliveries }
  await sleep(MEASURE_MS)
  const cost = (cpuMicroseconds(pid) - before.cpu) / (tally.deliveries - before.deliveries)
  tally.stopped = true
  return { cost, streams: pairs.flat() }
}

async function costOfConnection(pid, scheme, port) {
  const before = cpuMicroseconds(pid)
  const streams = []
  while (streams.length < STORM_CLIENTS) {
    const ids = Array.from({ length: STORM_AT_ONCE }, (_, n) => `device${streams.length + n}`)
    streams.push(...(await Promise.all(ids.map((id) => client(scheme, port, id)))))
  }
  return { cost: (cpuMicroseconds(pid) - before) / STORM_CLIENTS, streams }
}

async function measure({ command: [program, ...args], config }, scheme) {
  const ports = await freePorts()
  writeFileSync(configFile, config(ports))
  const broker = spawn(program, args, { stdio: 'ignore' })
  const stop = () => broker.kill('SIGKILL')
  process.once('exit', stop)
  await untilListening(ports[scheme])
  const { cost, streams } = await (storm ? costOfConnection : costOfDelivery)(broker.pid, scheme, ports[scheme])
  for (const stream of streams) stream.on('error', () => {}).destroy()
  process.off('exit', stop)
  stop()
  await once(broker, 'exit')
  return cost
}

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1]

process.on('exit', () => rmSync(folder, { recursive: true }))
const selfSigned = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1'
execFileSync('openssl', [...selfSigned.split(' '), '-keyout', key, '-out', cert], { stdio: 'pipe' })
const unit = storm
  ? `a connection: ${STORM_CLIENTS} clients, ${STORM_AT_ONCE} at once`
  : `a delivery: ${PAIRS} pairs, QoS 1, ${BATCH} a write`
console.log(`Microseconds of broker CPU ${unit}, median of ${RUNS}`)
for (const scheme of storm ? ['ssl'] : SCHEMES) {
  const costs = { hubctl: [], mosquitto: [] }
  for (let run = 0; run < RUNS; run++) {
    for (const name of Object.keys(costs)) costs[name].push(await measure(BROKERS[name], scheme))
  }
  const [ours, theirs] = Object.values(costs).map(median)
  console.log(
    `${scheme.padEnd(4)} hubctl ${ours.toFixed(2)}  mosquitto ${theirs.toFixed(2)}  ${(theirs / ours).toFixed(1)}x`,
  )
}
