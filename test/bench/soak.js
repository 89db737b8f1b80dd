// Whether memory and disk stay flat under churn: `npm run build && node test/bench/soak.js [MINUTES]`.
// Each second: 5,000 QoS 1 messages to a persistent session, on ever new topics; 50 clients that come, subscribe, retain
// and go, half of them without DISCONNECT; and one message for a session that never returns.
import { connect } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import mqttPacket from 'mqtt-packet'
import { PacketSplitter } from '../../dist/src/client/packet-splitter.js'
import { PUBLISH } from '../../dist/src/mqtt/packet.js'
import { withBroker } from './brokers.js'

const minutes = Number(process.argv[2] ?? 20)
const encode = (...packets) =>
  Buffer.concat(packets.map((packet) => mqttPacket.generate(packet, { protocolVersion: 5 })))
const publish = (topic, payload, more) => ({ cmd: 'publish', topic, payload, qos: 1, messageId: 1, ...more })
const subscribe = (topic) => ({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 1 }] })
let received = 0

function client(port, clientId, expiry, more) {
  const socket = connect(port, '127.0.0.1').on('error', () => {})
  const acks = []
  const input = new PacketSplitter((frame) => {
    if (frame.header >> 4 !== PUBLISH || (frame.header & 6) === 0) return
    frame.binary('topic')
    acks.push(0x40, 2, frame.byte('packet id'), frame.byte('packet id'))
    if (clientId === 'reader') received++
  })
  socket.on('data', (bytes) => {
    input.add(bytes)
    if (acks.length > 0 && socket.writable) socket.write(Buffer.from(acks.splice(0)))
  })
  const properties = { sessionExpiryInterval: expiry }
  socket.write(
    encode({ cmd: 'connect', protocolVersion: 5, clientId, clean: false, keepalive: 0, properties, ...more }),
  )
  return socket
}

function visit(port, number) {
  const will = { topic: `status/${number}`, payload: 'gone', qos: 1 }
  const visitor = client(port, `visitor-${number}`, number % 3 === 0 ? 5 : 0, { will })
  const properties = { messageExpiryInterval: 10 }
  visitor.write(encode(subscribe(`command/${number}/#`), subscribe('$share/visitors/work')))
  visitor.write(encode(publish(`state/${number}`, 'on', { retain: true, properties })))
  setTimeout(() => (number % 2 === 0 ? visitor.end(encode({ cmd: 'disconnect' })) : visitor.destroy()), 2000)
}

await withBroker('hubctl', {}, async ({ port, ask }) => {
  client(port, 'absent', 86_400).end(encode(subscribe('rare')))
  client(port, 'reader', 86_400).write(encode(subscribe('plant/#')))
  const sensor = client(port, 'sensor', 0)
  const payload = Buffer.alloc(200)
  let step = 0
  await delay(500)
  const load = setInterval(() => {
    const readings = Array.from({ length: 500 }, (_, index) => publish(`plant/${step}/${index}`, payload))
    sensor.write(encode(...readings, publish('work', 'job'), publish(step % 10 === 0 ? 'rare' : 'unheard', payload)))
    for (let index = 0; index < 5; index++) visit(port, 5 * step + index)
    step++
  }, 100)
  for (let minute = 1; minute <= minutes; minute++) {
    await delay(60_000)
    const { stats } = await ask('metrics')
    const sizes = Object.entries(stats).filter(([name]) => /^(memory\/(rss|heap)|storage\/).*bytes$/.test(name))
    const text = sizes.map(([name, bytes]) => `${name} ${(bytes / 1e6).toFixed(1)} MB`).join(', ')
    console.log(
      `minute ${minute}: ${received} of ${500 * step} delivered, ${stats['sessions/count']} sessions, ${text}`,
    )
  }
  clearInterval(load)
})
