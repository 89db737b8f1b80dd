import mqttPacket from 'mqtt-packet'
import { connectPacket, persistent } from '../../support/raw-client.js'

const encode = (packet) => mqttPacket.generate(packet, { protocolVersion: 5 })

/** Clients that connect once, each with a will of its own. `sent` lists the wills as a publisher's messages. */
export class WillClients {
  readonly sent = []
  private readonly open = []

  constructor(
    private readonly network,
    private readonly topic,
  ) {}

  /** Returns the will, which counts as acknowledged from CONNACK on. `delay` is in seconds. */
  connect({ stored = false, delay = 0 } = {}) {
    const clientId = `will${this.sent.length}`
    const will = { topic: this.topic, payload: clientId, qos: 1, properties: { willDelayInterval: delay } }
    const entry = { ...will, sentAt: this.network.now(), acknowledged: false, withdrawn: false }
    const parser = mqttPacket.parser({ protocolVersion: 5 }).on('packet', ({ cmd, reasonCode }) => {
      entry.acknowledged ||= cmd === 'connack' && reasonCode === 0
    })
    const link = this.network.dial(
      (bytes) => parser.parse(bytes),
      () => {},
      clientId,
    )
    link.write(encode(connectPacket({ ...(stored ? persistent(clientId) : { clientId }), will })))
    this.sent.push(entry)
    this.open.push({ link, entry })
    return entry
  }

  /** Breaks the oldest connection, so that its will is due. */
  breakOne() {
    this.open.shift()?.link.destroy()
  }

  breakAll() {
    while (this.open.length > 0) this.breakOne()
  }

  /** Ends the newest connection with DISCONNECT. */
  withdrawOne() {
    const { link, entry } = this.open.pop()
    link.write(encode({ cmd: 'disconnect' }))
    Object.assign(entry, { acknowledged: false, withdrawn: true })
  }

  /** The wills that were withdrawn, and that the subscribers got all the same. */
  wronglyPublished(subscribers) {
    return this.sent
      .filter(({ withdrawn, payload }) => withdrawn && subscribers.some(({ received }) => received.includes(payload)))
      .map(({ payload }) => `the withdrawn will of ${payload} was published`)
  }
}
