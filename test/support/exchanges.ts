// What a client has to remember of QoS 1 and 2 from one connection to the next. `send` takes one packet.

/** A client's messages that the broker has not finished with. */
export class Outgoing {
  /** By packet id, the oldest first: the packet to send again. */
  private readonly open = new Map()
  count = 0

  /** `reusesIds`: takes the lowest free packet id, which shows a broker that still holds one. */
  constructor(
    private readonly send,
    private readonly reusesIds = false,
  ) {}

  get size() {
    return this.open.size
  }

  /** `fieldsOf` gets the message's number, which counts from 0. */
  publish(fieldsOf) {
    const number = this.count++
    let messageId = this.reusesIds ? 1 : 1 + (number % 0xffff)
    while (this.reusesIds && this.open.has(messageId)) messageId++
    this.keep({ cmd: 'publish', messageId, ...fieldsOf(number) })
  }

  resend() {
    for (const packet of this.open.values()) this.send({ ...packet, dup: packet.cmd === 'publish' })
  }

  /** Returns the PUBLISH, if this answer means that the broker has accepted it. */
  answered({ cmd, messageId, reasonCode = 0 }) {
    const packet = this.open.get(messageId)
    const taken = (cmd === 'puback' || cmd === 'pubrec') && reasonCode < 0x80 ? packet : undefined
    this.open.delete(messageId)
    if (taken && cmd === 'pubrec') this.keep({ cmd: 'pubrel', messageId })
    return taken
  }

  private keep(packet) {
    this.open.set(packet.messageId, packet)
    this.send(packet)
  }
}

/** Answers the broker's PUBLISH and PUBREL. */
export class Incoming {
  private readonly awaitingPubrel = new Set()

  constructor(private readonly send) {}

  /** Whether it is a message for the application, which a repeat at QoS 2 is not. */
  take({ cmd, qos, messageId }) {
    const fresh = cmd === 'publish' && (qos === 1 || !this.awaitingPubrel.has(messageId))
    if (cmd === 'pubrel') this.awaitingPubrel.delete(messageId)
    else if (qos === 2) this.awaitingPubrel.add(messageId)
    this.send({ cmd: cmd === 'pubrel' ? 'pubcomp' : qos === 1 ? 'puback' : 'pubrec', messageId })
    return fresh
  }
}
