import { connect } from 'node:net'
import mqttPacket from 'mqtt-packet'
import { onTestFinished } from 'vitest'
import { Incoming, Outgoing } from '../support/exchanges.js'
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

  describe() {
    const { clientId, online, lostSession, socket, received = {}, acknowledged = [] } = this
    const last = [acknowledged, ...Object.values(received)].map((numbers) => numbers.at(-1))
    return JSON.stringify({ clientId, online, lostSession, port: socket.remotePort, last })
  }

  send(packet) {
    this.socket.write(mqttPacket.generate(packet, { protocolVersion: 5 }))
  }
}

export class RoamingPublisher extends Roamer {
  acknowledged = []
  readonly pending = new Outgoing((packet) => this.send(packet))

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
      this.pending.publish((number) => ({ topic: `load/${this.clientId}`, payload: `${number}`, qos: this.qos }))
    }
  }

  resume() {
    this.pending.resend()
  }

  handle(answer) {
    const taken = this.pending.answered(answer)
    if (taken) this.acknowledged.push(Number(taken.payload))
  }
}

export class RoamingSubscriber extends Roamer {
  subscribed = false
  /** By publisher, in the order they came. */
  received = {}
  private readonly incoming = new Incoming((packet) => this.send(packet))

  resume() {
    if (!this.subscribed) this.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 'load/+', qos: 2 }] })
  }

  handle(packet) {
    this.subscribed ||= packet.cmd === 'suback'
    if (!['publish', 'pubrel'].includes(packet.cmd) || !this.incoming.take(packet)) return
    const publisher = packet.topic.slice('load/'.length)
    this.received[publisher] ??= []
    this.received[publisher].push(Number(packet.payload))
  }
}
