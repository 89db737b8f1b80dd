// A thin MQTT 5.0 client for benchmarks that need exact control over what is in each write.
import { once } from 'node:events'
import { createConnection } from 'node:net'
import mqttPacket from 'mqtt-packet'

export const encode = (packet) => mqttPacket.generate(packet, { protocolVersion: 5 })
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))

export const connectPacket = (clientId, { persistent = false, ...fields } = {}) => ({
  cmd: 'connect',
  protocolVersion: 5,
  clientId,
  clean: !persistent,
  keepalive: 0,
  properties: { sessionExpiryInterval: persistent ? 86_400 : 0 },
  ...fields,
})

export const subscribePacket = (filters, properties) => ({
  cmd: 'subscribe',
  messageId: 1,
  properties,
  subscriptions: filters.map((topic) => ({ topic, qos: 1 })),
})

export const publishPacket = (topic, payload, index, fields) => ({
  cmd: 'publish',
  topic,
  payload,
  qos: 1,
  messageId: 1 + (index % 0xffff),
  ...fields,
})

/** `ask` sends packets in one write, and resolves to the next `count` of that type; to fewer, if the link ends. */
export async function connect(port, clientId, options) {
  const socket = createConnection({ host: '127.0.0.1', port, noDelay: true }).on('error', () => {})
  const parser = mqttPacket.parser({ protocolVersion: 5 })
  const arrived = {}
  let check = () => {}
  parser.on('packet', (packet) => {
    arrived[packet.cmd] ??= []
    arrived[packet.cmd].push(packet)
    check()
  })
  socket.on('data', (bytes) => parser.parse(bytes)).on('close', () => check())
  const send = (packets) => socket.write(Buffer.concat(packets.map((each) => (each.cmd ? encode(each) : each))))
  const take = (cmd, count = 1) =>
    new Promise((resolve) => {
      check = () => (socket.destroyed || arrived[cmd]?.length >= count) && resolve(arrived[cmd]?.splice(0, count) ?? [])
      check()
    }).finally(() => {
      check = () => {}
    })
  const ask = (packets, cmd, count = 1) => {
    send(packets)
    return take(cmd, count)
  }
  const [connack] = await ask([connectPacket(clientId, options)], 'connack')
  return { socket, connack, send, take, ask, close: () => socket.destroyed || once(socket.end(), 'close') }
}
