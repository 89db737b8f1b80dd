import { once } from 'node:events'
import { createConnection } from 'node:net'
import mqttPacket from 'mqtt-packet'
import { expect, onTestFinished } from 'vitest'

const TIMEOUT_MS = 20_000
let clients = 0

/** A client that sends only what it is told to, and answers nothing by itself. */
export class RawClient {
  /** What has arrived and has not been taken. Each packet has its `bytes`, and a PUBLISH its payload as `text`. */
  packets = []
  ended = false
  clientId = ''
  connack
  private lastId = 0
  private waiters = []

  constructor(
    readonly socket,
    readonly version,
  ) {
    const parser = mqttPacket.parser({ protocolVersion: version })
    const chunks = []
    parser.on('packet', (packet) => {
      const size = packet.length + 2 + [0x7f, 0x3fff, 0x1fffff].filter((most) => packet.length > most).length
      const unread = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)
      chunks.splice(0, chunks.length, unread.subarray(size))
      this.packets.push({ ...packet, bytes: unread.subarray(0, size), text: packet.payload?.toString() })
    })
    socket.on('data', (bytes) => {
      chunks.push(bytes)
      parser.parse(bytes)
      this.wake()
    })
    socket.on('error', () => {})
    socket.on('close', () => {
      this.ended = true
      this.wake()
    })
  }

  /** Packets as mqtt-packet's objects or as bytes, in one write. */
  send(...packets) {
    const encode = (packet) => mqttPacket.generate(packet, { protocolVersion: this.version })
    this.socket.write(Buffer.concat(packets.map((packet) => (Buffer.isBuffer(packet) ? packet : encode(packet)))))
  }

  /** Takes the next packet, or the next of one type. */
  async next(cmd?) {
    const find = () => this.packets.findIndex((packet) => cmd === undefined || packet.cmd === cmd)
    await this.until(() => find() >= 0, cmd ?? 'a packet')
    return this.packets.splice(find(), 1)[0]
  }

  /** Takes each packet as it comes, until the connection ends. */
  async *[Symbol.asyncIterator]() {
    while (!this.ended || this.packets.length > 0) {
      if (this.packets.length === 0) await new Promise((resolve) => this.waiters.push(resolve))
      yield* this.packets.splice(0)
    }
  }

  /** Takes that many PUBLISH packets, without acknowledging them. */
  async take(count) {
    const messages = []
    while (messages.length < count) messages.push(await this.next('publish'))
    return messages
  }

  /** Takes that many messages, and completes the exchange of each. */
  async receive(count = 1) {
    const messages = []
    while (messages.length < count) messages.push(await this.acknowledge(await this.next('publish')))
    return messages
  }

  async acknowledge(message) {
    const { qos, messageId } = message
    if (qos > 0) this.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId })
    if (qos === 2) this.send({ cmd: 'pubcomp', messageId: (await this.next('pubrel')).messageId })
    return message
  }

  /** Completes the exchange, and returns the PUBACK or PUBREC. At QoS 0 it waits until the broker has read the packet. */
  async publish(topic, payload, { qos = 1, ...rest } = {}) {
    const packet = this.message(topic, payload, { qos, ...rest })
    this.send(packet)
    if (qos === 0) return this.ping()
    const ack = await this.next(qos === 1 ? 'puback' : 'pubrec')
    expect(ack.messageId).toBe(packet.messageId)
    if (qos === 2 && !(ack.reasonCode >= 0x80)) {
      this.send({ cmd: 'pubrel', messageId: packet.messageId })
      await this.next('pubcomp')
    }
    return ack
  }

  /** Publishes them all in one write at QoS 1, and returns the acks. */
  async publishAll(topic, payloads, options = {}) {
    this.send(...payloads.map((payload) => this.message(topic, payload, options)))
    const acks = []
    while (acks.length < payloads.length) acks.push(await this.next('puback'))
    return acks
  }

  /** A PUBLISH with the next packet id, to send. */
  message(topic, payload, options = {}) {
    return { cmd: 'publish', topic, payload, qos: 1, messageId: this.nextId(), ...options }
  }

  /** Returns the filter's code in SUBACK. */
  async subscribe(topic, qos = 1, { properties, ...options } = {}) {
    this.send({ cmd: 'subscribe', messageId: this.nextId(), subscriptions: [{ topic, qos, ...options }], properties })
    return (await this.next('suback')).granted[0]
  }

  async unsubscribe(topic) {
    this.send({ cmd: 'unsubscribe', messageId: this.nextId(), unsubscriptions: [topic] })
    return (await this.next('unsuback')).granted?.[0]
  }

  async ping() {
    this.send({ cmd: 'pingreq' })
    await this.next('pingresp')
  }

  /** Two round trips, because a queue is emptied at the end of a turn, behind the first PINGRESP. */
  async expectNothing() {
    await this.ping()
    await this.ping()
    expect(this.packets).toEqual([])
  }

  /** Waits for the broker to close the connection, and takes what it sent. */
  async closed() {
    await this.until(() => this.ended, 'the end of the connection')
    return this.packets.splice(0)
  }

  disconnect(fields = {}) {
    this.send({ cmd: 'disconnect', ...fields })
    return this.closed()
  }

  /** Ends the connection with no DISCONNECT, and waits until the broker has noticed. */
  hangUp() {
    this.socket.end()
    return this.closed()
  }

  nextId() {
    this.lastId = (this.lastId % 0xffff) + 1
    return this.lastId
  }

  private wake() {
    for (const waiter of this.waiters.splice(0)) waiter()
  }

  private async until(done, what) {
    while (!done()) {
      const untaken = () => this.packets.slice(0, 9).map(({ cmd, reasonCode = '' }) => `${cmd} ${reasonCode}`)
      if (this.ended) throw new Error(`${this.clientId} was closed while it waited for ${what}, after [${untaken()}]`)
      await new Promise((resolve, reject) => {
        const fail = () => reject(new Error(`${this.clientId} timed out waiting for ${what}, after [${untaken()}]`))
        const timer = setTimeout(fail, TIMEOUT_MS)
        this.waiters.push(() => resolve(clearTimeout(timer)))
      })
    }
  }
}

/** A connection on which nothing has been sent, to a TCP port or a bare broker's `port`. Versions are 3 (3.1), 4 (3.1.1) and 5. */
export async function open(port, version = 5) {
  if (typeof port === 'object') return port.open(version)
  const socket = createConnection({ host: '127.0.0.1', port, noDelay: true })
  onTestFinished(() => void socket.destroy())
  await once(socket, 'connect')
  return new RawClient(socket, version)
}

export function connectPacket({ version = 5, clientId = `client-${++clients}`, ...fields } = {}) {
  const protocolId = version === 3 ? 'MQIsdp' : 'MQTT'
  return { cmd: 'connect', protocolId, protocolVersion: version, clientId, clean: true, keepalive: 0, ...fields }
}

/** Sends CONNECT and takes the CONNACK, whatever it says. */
export async function attempt(port, options = {}) {
  const packet = connectPacket(options)
  const client = await open(port, packet.protocolVersion)
  client.clientId = packet.clientId
  client.send(packet)
  client.connack = await client.next()
  return client
}

/** A client that the broker has accepted. `options` are CONNECT's fields, and `version`. */
export async function connect(port, options = {}) {
  const client = await attempt(port, options)
  expect(client.connack).toMatchObject({ cmd: 'connack', [client.version === 5 ? 'reasonCode' : 'returnCode']: 0 })
  return client
}

/** The options of a session that outlives its connection: in 5.0, by a week unless `properties` say otherwise. */
export function persistent(clientId, { properties, ...options } = {}) {
  return { clientId, clean: false, ...options, properties: { sessionExpiryInterval: 7 * 86_400, ...properties } }
}

export const texts = (messages) => messages.map(({ text }) => text)
export const topics = (messages) => messages.map(({ topic }) => topic)

/** '0', '1' and so on. */
export const numbers = (count, from = 0) => Array.from({ length: count }, (_, index) => String(from + index))

export const VERSIONS = [
  { version: 3, name: '3.1' },
  { version: 4, name: '3.1.1' },
  { version: 5, name: '5.0' },
]
