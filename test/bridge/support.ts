import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import mqttPacket from 'mqtt-packet'
import { expect, onTestFinished } from 'vitest'
import { Message } from '../../src/broker/model/message.js'
import { startProgram, tempFolder } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { freePorts } from '../support/nats.js'
import { connect } from '../support/raw-client.js'

export const statusOf = ({ hub }) => hub.bridges.list()[0]
export const reaches = (edge, status) => eventually(() => expect(statusOf(edge)).toMatchObject(status))
export const edgeConfig = (url, bridge, rest = {}) => ({
  name: 'edge',
  bridges: [{ name: 'cloud', url, ...bridge }],
  ...rest,
})

/** The payloads of the hub's dead letters, by reason. */
export function deadLettersOf({ broker }) {
  const payloadOf = (slot) => broker.backlog.read(slot, new Message()).payload.toString()
  const queues = broker.deadLetters.of(undefined)
  return Object.fromEntries(
    queues.map(({ deadLetters, deliveryQueue }) => [deadLetters.reason, [...deliveryQueue.queued].map(payloadOf)]),
  )
}

/** A hub whose one bridge is connected. */
export async function startEdge(url, bridge, rest = {}) {
  const edge = await startHub(edgeConfig(url, bridge, rest))
  await reaches(edge, { state: 'connected' })
  return edge
}

export async function subscriber({ port }, filter, qos = 1) {
  const client = await connect(port)
  await client.subscribe(filter, qos)
  return client
}

export async function publishAll({ port }, topic, payloads, options = {}) {
  const client = await connect(port)
  if (options.qos !== 2) await client.publishAll(topic, payloads, options)
  else for (const payload of payloads) await client.publish(topic, payload, options)
}

export const freePort = async () => (await freePorts(1))[0]

/** Pass the same `port` and `folder` to start it again on its store. */
export async function startMosquitto({ port, folder = tempFolder(), settings = [] } = {}) {
  port ??= await freePort()
  const file = join(folder, 'mosquitto.conf')
  const basics = [`listener ${port} 127.0.0.1`, 'allow_anonymous true', `user ${userInfo().username}`]
  writeFileSync(file, `${[...basics, 'max_queued_messages 0', ...settings].join('\n')}\n`)
  const run = startProgram('mosquitto', ['-c', file], { cwd: folder })
  await eventually(() => expect(run.output.stderr).toMatch(/version \S+ running/))
  return { ...run, port, folder, url: `mqtt://127.0.0.1:${port}` }
}

/**
 * A broker that does as a test says. `onPublish(packet, link)` may call `link.ack(packet, reasonCode)`,
 * `link.send(packet)` or `link.socket.destroy()`; so may `onConnect`, which then returns true.
 * `packets` is all that it has had, and `link` the latest connection.
 */
export async function startScripted({
  properties,
  granted,
  onConnect,
  onPublish = (packet, link) => link.ack(packet),
  serve = createServer,
} = {}) {
  const remote = {
    packets: [],
    link: undefined,
    url: '',
    got: (cmd) => remote.packets.filter((one) => one.cmd === cmd),
  }
  const server = serve({ noDelay: true }, (socket) => {
    let protocolVersion = 5
    const send = (packet) => socket.write(mqttPacket.generate(packet, { protocolVersion }))
    const ack = ({ qos, messageId }, reasonCode = 0) =>
      qos > 0 && send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode })
    const link = { socket, send, ack }
    const parser = mqttPacket.parser().on('packet', (packet) => {
      const { cmd, messageId } = packet
      if (!socket.writable) return
      remote.packets.push({ ...packet, text: packet.payload?.toString() })
      if (cmd === 'connect') {
        protocolVersion = packet.protocolVersion
        if (onConnect?.(packet, link)) return
        send({ cmd: 'connack', reasonCode: 0, returnCode: 0, sessionPresent: false, properties })
        remote.link = link
      } else if (cmd === 'subscribe' && granted !== 'never')
        send({ cmd: 'suback', messageId, granted: [granted ?? packet.subscriptions[0].qos] })
      else if (cmd === 'pubrel') send({ cmd: 'pubcomp', messageId })
      else if (cmd === 'pingreq') send({ cmd: 'pingresp' })
      else if (cmd === 'publish') onPublish(packet, link)
    })
    socket.on('data', (bytes) => parser.parse(bytes)).on('error', () => {})
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => void server.close())
  remote.url = `mqtt://127.0.0.1:${server.address().port}`
  return remote
}
