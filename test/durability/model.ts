import { matches } from '../topics/naive.js'

export const MAX_INFLIGHT = 3

/** A reference model of the broker, in plain lists. A session's `due` holds the packets that its client should get next. */
export class Model {
  now = 0
  readonly sessions = new Map()
  readonly retained = new Map()

  /** Returns Session Present. */
  connect(id, { clean, expiry, will }) {
    if (this.sessions.get(id)?.online) this.leave(id, 'abruptly')
    if (clean) this.sessions.delete(id)
    const present = this.sessions.has(id)
    const session = this.sessions.get(id) ?? { filters: new Map(), queue: [], inFlight: [], unreleased: new Set() }
    this.sessions.set(id, Object.assign(session, { online: true, expiry, will }))
    session.due = session.inFlight.map((delivery) => ({ delivery, dup: true }))
    this.drainer(session)
    return present
  }

  leave(id, how) {
    const session = this.sessions.get(id)
    Object.assign(session, { online: false, endsAt: this.now + session.expiry, due: [] })
    session.queue = session.queue.filter(({ qos }) => qos > 0)
    if (session.expiry === 0) this.sessions.delete(id)
    if (how === 'abruptly' && session.will) this.route(session.will)
  }

  publish(id, message) {
    const { unreleased } = this.sessions.get(id)
    if (message.qos === 2 && unreleased.has(message.messageId)) return
    if (message.qos === 2) unreleased.add(message.messageId)
    this.route(message)
  }

  /** The client answers one of its deliveries: with PUBACK, PUBREC or PUBCOMP, whichever is next. */
  answer(id, delivery) {
    const session = this.sessions.get(id)
    if (delivery.qos === 2 && !delivery.released) {
      delivery.released = true
      session.due.push({ delivery })
    } else session.inFlight.splice(session.inFlight.indexOf(delivery), 1)
    this.drainer(session)
  }

  wait(seconds) {
    this.now += seconds
    const fresh = ({ expiresAt }) => expiresAt > this.now
    for (const [topic, message] of this.retained) if (!fresh(message)) this.retained.delete(topic)
    for (const [id, session] of this.sessions) {
      if (!session.online && session.endsAt <= this.now) this.sessions.delete(id)
      session.queue = session.queue.filter(fresh)
      this.drainer(session)
    }
  }

  private route({ topic, payload, qos, retain, properties }) {
    const message = { topic, payload, expiresAt: this.now + (properties?.messageExpiryInterval ?? Infinity) }
    if (retain && payload === '') this.retained.delete(topic)
    else if (retain) this.retained.set(topic, message)
    for (const session of this.sessions.values()) {
      const granted = [...session.filters].filter(([filter]) => matches(filter, topic)).map(([, qos]) => qos)
      const delivery = { ...message, qos: Math.min(qos, Math.max(...granted)) }
      if (granted.length > 0 && (session.online || delivery.qos > 0)) session.queue.push(delivery)
      this.drainer(session)
    }
  }

  private drainer({ online, queue, inFlight, due }) {
    while (online && queue.length > 0 && (queue[0].qos === 0 || inFlight.length < MAX_INFLIGHT)) {
      const delivery = queue.shift()
      if (delivery.qos > 0) inFlight.push(delivery)
      due.push({ delivery, dup: false })
    }
  }
}
