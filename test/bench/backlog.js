// What a large backlog and many retained topics cost: `npm run build && node test/bench/backlog.js [COUNT]`.
// The default million takes up to 2.5 GiB in the temporary folder, which is removed.
import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { createConnection } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import mqttPacket from 'mqtt-packet'

const BATCH = 2000
const megabytes = (bytes) => `${Math.round(bytes / 1e6)} MB`
const seconds = (ms) => `${(ms / 1000).toFixed(2)} s`

/** The broker's process, which answers each message with its figures. */
async function serve(dir) {
  const { configFrom } = await import('../../dist/src/config/load.js')
  const { Hub } = await import('../../dist/src/hub.js')
  const config = { listen: ['tcp://127.0.0.1:0'], storage: { dir, max: '8GiB' }, logger: { level: 'error' } }
  const hub = await Hub.start(configFrom(config))
  process.send(Number(new URL(hub.listeners.list()[0].url).port))
  process.on('disconnect', () => process.exit())
  process.on('message', async () => {
    await hub.broker.saved()
    const { user, system } = process.cpuUsage()
    globalThis.gc()
    process.send({ ...process.memoryUsage(), file: hub.store.fileBytes, cpu: (user + system) / 1000 })
  })
}

async function startBroker(dir) {
  const env = { ...process.env, HUBCTL_RUNTIME_DIR: dir }
  const child = fork(import.meta.filename, ['serve', join(dir, 'data')], { execArgv: ['--expose-gc'], env })
  const [port] = await once(child, 'message')
  return {
    port,
    figures: async () => child.send('figures') && (await once(child, 'message'))[0],
    kill: () => child.kill('SIGKILL') && once(child, 'exit'),
  }
}

/** A 3.1.1 client. `until(test)` hands it each packet, until it returns true. */
async function connect(port, clientId, clean) {
  const socket = createConnection({ host: '127.0.0.1', port, noDelay: true }).on('error', () => {})
  const parser = mqttPacket.parser()
  const send = (packets) => socket.write(Buffer.concat(packets.map((packet) => mqttPacket.generate(packet))))
  const until = (test) =>
    new Promise((resolve, reject) => {
      socket.removeAllListeners('end').once('end', () => reject(new Error(`The broker closed ${clientId}`)))
      parser.removeAllListeners('packet').on('packet', (packet) => test(packet) && resolve())
    })
  let acks = []
  parser.on('error', assert.ifError)
  socket.on('data', (bytes) => {
    parser.parse(bytes)
    if (acks.length > 0) socket.write(Buffer.from(acks))
    acks = []
  })
  send([{ cmd: 'connect', clientId, clean, keepalive: 0 }])
  const acknowledge = (id) => acks.push(0x40, 2, id >> 8, id & 0xff)
  return { send, until, acknowledge, close: () => once(socket.removeAllListeners('end').end(), 'close') }
}

async function publish(port, count, size, fields) {
  const client = await connect(port, 'sensor', true)
  for (let first = 0; first < count; first += BATCH) {
    const length = Math.min(BATCH, count - first)
    const packets = Array.from({ length }, (_, index) => {
      const payload = Buffer.alloc(size)
      payload.writeUInt32BE(first + index)
      return { cmd: 'publish', qos: 1, messageId: index + 1, payload, ...fields(first + index) }
    })
    client.send(packets)
    await client.until(({ cmd, messageId }) => cmd === 'puback' && messageId === length)
  }
  await client.close()
}

async function receive(client, count, check) {
  let received = 0
  await client.until(({ cmd, payload, messageId }) => {
    if (cmd !== 'publish') return false
    check(payload.readUInt32BE(), received)
    if (messageId) client.acknowledge(messageId)
    return ++received === count
  })
  await client.close()
}

const subscription = (topic, qos) => [{ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos }] }]

async function compare(count) {
  const dir = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
  let broker = await startBroker(dir)
  const idle = await broker.figures()

  async function measure(name, step) {
    const [before, cpuBefore, start] = [broker, (await broker.figures()).cpu, performance.now()]
    await step()
    const took = performance.now() - start
    const { heapUsed, arrayBuffers, rss, file, cpu } = await broker.figures()
    console.log(
      `${name.padEnd(18)} ${seconds(took)} (${Math.round(count / took)}k/s),`,
      `broker CPU ${seconds(cpu - (broker === before ? cpuBefore : 0))}; added: heap ${megabytes(heapUsed - idle.heapUsed)},`,
      `buffers ${megabytes(arrayBuffers - idle.arrayBuffers)}, RSS ${megabytes(rss - idle.rss)}; file ${megabytes(file)}`,
    )
  }
  const restart = async () => {
    await broker.kill()
    broker = await startBroker(dir)
  }
  const fill = () => publish(broker.port, count, 1024, () => ({ topic: 'plant/line' }))
  const drain = async () => receive(await connect(broker.port, 'reader', false), count, assert.equal)
  const replay = async () => {
    const client = await connect(broker.port, 'dashboard', true)
    const seen = new Uint8Array(count)
    client.send(subscription('state/#', 0))
    await receive(client, count, (number) => assert.equal(seen[number]++, 0))
  }

  try {
    const reader = await connect(broker.port, 'reader', false)
    reader.send(subscription('plant/#', 1))
    await reader.until(({ cmd }) => cmd === 'suback')
    await reader.close()
    await measure('queue 1 KiB each', fill)
    await measure('kill and restart', restart)
    await measure('drain in order', drain)
    await measure('queue again', fill)
    await measure('drain again', drain)
    const stateOf = (number) => ({ topic: `state/${number % 1000}/${number}`, retain: true })
    await measure('retain 16 B each', () => publish(broker.port, count, 16, stateOf))
    await measure('kill and restart', restart)
    await measure('replay', replay)
  } finally {
    await broker.kill()
    rmSync(dir, { recursive: true })
  }
}

if (process.argv[2] === 'serve') await serve(process.argv[3])
else await compare(Number(process.argv[2] ?? 1_000_000))
