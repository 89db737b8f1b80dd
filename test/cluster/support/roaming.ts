import mqttPacket from 'mqtt-packet'
import { Incoming, Outgoing } from '../../support/exchanges.js'
import { connectPacket, persistent } from '../../support/raw-client.js'

// Clients for the chaos test and the simulation. Each is handed a `network`:
//   dial(received, closed)   connects to some node, and returns { write(bytes), destroy() }
//   now()                    a monotonic time
//   after(ms, task)

const RECONNECT_MS = 300
const WINDOW = 20

/** A persistent client that reconnects to any node when it loses one, and keeps its protocol state as MQTT requires. */
class Roamer {
  online = false
  lostSession = false
  link
  private connectedBefore = false

  constructor(
    readonly clientId,
    readonly network,
  ) {
    this.roam()
  }

  roam() {
    this.leave()
    const parser = mqttPacket.parser({ protocolVersion: 5 })
    const closed = () => {
      if (link === this.link) this.online = false
      this.network.after(RECONNECT_MS, () => link === this.link && this.roam())
    }
    const link = this.network.dial((bytes) => parser.parse(bytes), closed, this.clientId)
    this.link = link
    parser.on('packet', (packet) => link === this.link && this.receive(packet))
    this.send(connectPacket(persistent(this.clientId)))
  }

  /** Disconnects until the next `roam`. */
  leave() {
    this.link?.destroy()
    this.link = undefined
    this.online = false
  }

  send(packet) {
    this.link.write(mqttPacket.generate(packet, { protocolVersion: 5 }))
  }

  private receive(packet) {
    if (packet.cmd !== 'connack') return this.handle(packet)
    if (packet.reasonCode !== 0) return
    this.lostSession ||= this.connectedBefore && !packet.sessionPresent
    this.online = this.connectedBefore = true
    this.resume()
  }
}

export class RoamingPublisher extends Roamer {
  /** By number: the PUBLISH's fields, `sentAt`, `answeredAt`, and whether it was `acknowledged`, or perhaps `resent`. */
  readonly sent = []
  acknowledged = 0
  readonly pending = new Outgoing((packet) => this.send(packet), true)

  constructor(
    clientId,
    network,
    readonly qos,
  ) {
    super(clientId, network)
  }

  get ready() {
    return this.online && this.pending.size < WINDOW
  }

  /** The default payload is the publisher's id and the message's number. */
  publish(fields) {
    this.pending.publish((number) => {
      const message = { payload: `${this.clientId} ${number}`, qos: this.qos, ...fields }
      this.sent.push({ ...message, number, sentAt: this.network.now(), answeredAt: Infinity, acknowledged: false })
      return { ...message, number }
    })
  }

  resume() {
    for (const message of this.sent) message.resent ||= !message.acknowledged
    this.pending.resend()
  }

  handle(answer) {
    const taken = this.pending.answered(answer)
    if (taken === undefined) return
    Object.assign(this.sent[taken.number], { acknowledged: true, answeredAt: this.network.now() })
    this.acknowledged++
  }
}

export class RoamingSubscriber extends Roamer {
  subscribedAt = Infinity
  /** Payloads, in the order they came. */
  readonly received = []
  private readonly incoming = new Incoming((packet) => this.send(packet))

  /** The filter must end in an exact topic, or match every published topic. */
  constructor(
    clientId,
    network,
    readonly filter,
  ) {
    super(clientId, network)
  }

  get subscribed() {
    return this.subscribedAt < Infinity
  }

  resume() {
    const subscriptions = [{ topic: this.filter, qos: 2, rh: 2 }]
    if (!this.subscribed) this.send({ cmd: 'subscribe', messageId: 1, subscriptions })
  }

  handle(packet) {
    if (packet.cmd === 'suback' && packet.granted[0] === 2) this.subscribedAt = this.network.now()
    if (['publish', 'pubrel'].includes(packet.cmd) && this.incoming.take(packet))
      this.received.push(`${packet.payload}`)
  }
}
