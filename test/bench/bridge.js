// A bridge draining its backlog, beside Mosquitto's: `npm run build && node test/bench/bridge.js [MESSAGES]`. Linux only.
// The far end acknowledges at once and does nothing else, so that it is the bridges that are measured.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir, userInfo } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { Meter } from '../../dist/src/client/bench/meter.js'
import { BulkPublisher } from '../../dist/src/client/bulk-publisher.js'
import { MqttClient } from '../../dist/src/client/mqtt-client.js'
import { OutputBuffer, writeTo } from '../../dist/src/client/output-buffer.js'
import { PacketSplitter } from '../../dist/src/client/packet-splitter.js'
import { targetOf } from '../../dist/src/client/target.js'
import { CONNECT, PUBACK, PUBLISH, UNSUBSCRIBE } from '../../dist/src/mqtt/packet.js'

const messages = Number(process.argv[2] ?? 200_000)

const mosquitto = (settings) => (folder, port, farPort) => {
  const lines = [
    `listener ${port} 127.0.0.1`,
    'allow_anonymous true',
    `user ${userInfo().username}`,
    'max_queued_messages 0',
  ]
  const bridge = [
    'connection far',
    `address 127.0.0.1:${farPort}`,
    'bridge_protocol_version mqttv311',
    'try_private false',
  ]
  const rules = ['notifications false', 'restart_timeout 1', 'topic up/# out 1']
  writeFileSync(join(folder, 'conf'), `${[...lines, ...settings, ...bridge, ...rules].join('\n')}\n`)
  return ['mosquitto', ['-c', join(folder, 'conf')]]
}

const BROKERS = {
  hubctl(folder, port, farPort) {
    const bridges = [{ name: 'far', url: `mqtt://127.0.0.1:${farPort}`, protocol: '3.1.1', out: [{ topic: 'up/#' }] }]
    const config = { listen: [`tcp://127.0.0.1:${port}`], storage: { dir: join(folder, 'data') }, bridges }
    writeFileSync(join(folder, 'hubctl.yml'), JSON.stringify(config))
    return [
      process.execPath,
      [join(import.meta.dirname, '../../bin/run.js'), 'serve', '-c', join(folder, 'hubctl.yml')],
    ]
  },
  'Mosquitto, defaults': mosquitto([]),
  'Mosquitto, window 1024, no delay': mosquitto(['max_inflight_messages 1024', 'set_tcp_nodelay true']),
}

async function listen(server, port = 0) {
  await once(server.listen(port, '127.0.0.1'), 'listening')
  return server.address().port
}

/** Resolves once all messages have come. */
function serveFarEnd(server, meter) {
  return new Promise((resolve) =>
    server.on('connection', (socket) => {
      const output = new OutputBuffer((bytes) => writeTo(socket, bytes))
      const input = new PacketSplitter((frame) => {
        const type = frame.header >> 4
        if (type === CONNECT) {
          meter.start()
          output.add(Buffer.of(0x20, 2, 0, 0))
        }
        if (type === UNSUBSCRIBE) output.ack(UNSUBSCRIBE + 1, frame.packetId())
        if (type !== PUBLISH) return
        frame.binary('topic')
        output.ack(PUBACK, frame.packetId())
        meter.complete(0, performance.now())
        if (meter.completed === messages) resolve()
      })
      socket.on('data', (bytes) => input.add(bytes)).on('error', () => {})
    }),
  )
}

async function fill(port) {
  const target = targetOf(`mqtt://127.0.0.1:${port}`, { version: 4 })
  const open = (tries) =>
    MqttClient.open(target).catch((error) => (tries ? delay(100).then(() => open(tries - 1)) : Promise.reject(error)))
  const link = await open(200)
  const feed = new BulkPublisher(link)
  const payload = Buffer.alloc(64, 'x')
  for (let index = 0; index < messages; index++) await feed.send({ topic: `up/${index % 100}`, payload, qos: 1 }, '')
  await feed.finish()
  await link.close()
}

for (const [name, prepare] of Object.entries(BROKERS)) {
  const folder = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
  const [probe, far] = [createServer(), createServer({ noDelay: true })]
  const [port, farPort] = [await listen(probe), await listen(far)]
  for (const server of [probe, far]) await once(server.close(), 'close')
  const child = spawn(...prepare(folder, port, farPort), { stdio: 'ignore' })
  try {
    await fill(port)
    const meter = new Meter(messages, child.pid)
    await listen(far, farPort)
    await Promise.race([serveFarEnd(far, meter), delay(60_000, undefined, { ref: false })])
    const { rate, brokerCpuUs } = meter.read()
    console.log(`${name}: ${meter.completed} messages, ${rate} a second, ${brokerCpuUs} µs of CPU each`)
  } finally {
    far.close()
    child.kill('SIGKILL')
    await once(child, 'close')
    rmSync(folder, { recursive: true })
  }
}
