import { connect } from 'node:net'
import mqttPacket from 'mqtt-packet'
import { onTestFinished } from 'vitest'
import { connectPacket, persistent } from '../support/raw-client.js'

const SILENCE_MS = 16_000
const WINDOW = 20

/** A persistent client that goes to another node whenever it loses one, and keeps its protocol state as MQTT demands. */
class Roamer {
  online = false
  lostSession = false
  private connectedBefore = false
  private stopped = false
  private socket

  constructor(
    readonly clientId,
    private readonly pickPort,
  ) {
    onTestFinished(() => {
      this.stopped = true
      this.socket.destroy()
    })
    this.roam()
  }

  roam() {
    this.socket?.destroy()
    this.online = false
    const socket = connect({ host: '127.0.0.1', port: this.pickPort(), noDelay: true, timeout: SILENCE_MS })
    const parser = mqttPacket.parser({ protocolVersion: 5 })
    const ping = setInterval(() => this.online && socket.write(Buffer.of(0xc0, 0)), 1000)
    let heardAt = Date.now()
    const watch = setInterval(() => Date.now() - heardAt > (this.online ? 3000 : SILENCE_MS) && socket.destroy(), 500)
    this.socket = socket
    parser.on('packet', (packet) => {
      heardAt = Date.now()
      if (socket !== this.socket) return
      if (packet.cmd !== 'connack') return this.handle(packet)
      if (packet.reasonCode !== 0) return socket.destroy()
      this.lostSession ||= this.connectedBefore && !packet.sessionPresent
      this.online = this.connectedBefore = true
      this.resume()
    })
    socket.on('data', (bytes) => parser.parse(bytes)).on('error', () => {})
    socket.on('close', () => {
      clearInterval(ping)
      clearInterval(watch)
      if (socket === this.socket) this.online = false
      setTimeout(() => socket === this.socket && !this.stopped && this.roam(), 100)
    })
    this.send(connectPacket(persistent(this.clientId)))
  }

  send(packet) {
    this.socket.write(mqttPacket.generate(packet, { protocolVersion: 5 }))
  }
}

export class RoamingPublisher extends Roamer {
  acknowledged = []
  pending = new Map()
  private count = 0

  constructor(
    clientId,
    pickPort,
    readonly qos,
  ) {
    super(clientId, pickPort)
  }

  /** Fills its window. */
  publish() {
    while (this.online && this.pending.size < WINDOW) {
      const number = this.count++
      const messageId = (number % 0xffff) + 1
      const packet = { cmd: 'publish', topic: `load/${this.clientId}`, payload: `${number}`, qos: this.qos, messageId }
      this.pending.set(messageId, packet)
      this.send(packet)
    }
  }

  resume() {
    for (const packet of this.pending.values()) this.send({ ...packet, dup: packet.cmd === 'publish' })
  }

  handle({ cmd, messageId, reasonCode }) {
    const packet = this.pending.get(messageId)
    if (packet === undefined) return
    const taken = (cmd === 'puback' || cmd === 'pubrec') && reasonCode < 0x80
    if (taken) this.acknowledged.push(Number(packet.payload))
    if (taken && cmd === 'pubrec') this.send(this.pending.set(messageId, { cmd: 'pubrel', messageId }).get(messageId))
    else this.pending.delete(messageId)
  }
}

export class RoamingSubscriber extends Roamer {
  subscribed = false
  /** By publisher, in the order they came. */
  received = {}
  private unreleased = new Set()

  resume() {
    if (!this.subscribed) this.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 'load/+', qos: 2 }] })
  }

  handle({ cmd, messageId, topic, payload, qos }) {
    this.subscribed ||= cmd === 'suback'
    if (cmd === 'pubrel') {
      this.unreleased.delete(messageId)
      this.send({ cmd: 'pubcomp', messageId })
    }
    if (cmd !== 'publish') return
    const publisher = topic.slice('load/'.length)
    this.received[publisher] ??= []
    if (qos === 1 || !this.unreleased.has(messageId)) this.received[publisher].push(Number(payload))
    if (qos === 2) this.unreleased.add(messageId)
    this.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId })
  }
}
