import { WrongSequence } from '../../../src/cluster/nats/nats.js'

export function matches(filter, subject) {
  if (filter.endsWith('>')) return subject.startsWith(filter.slice(0, -1))
  if (!filter.endsWith('*')) return filter === subject
  return subject.startsWith(filter.slice(0, -1)) && !subject.includes('.', filter.length - 1)
}

/** The message that each one replaced. */
const predecessors = new WeakMap()

/** An in-memory JetStream, which answers the requests of `Nats` with no faults. */
export class JetStream {
  private readonly removed = []

  constructor(readonly streams = new Map()) {}

  /** A copy of the current state, for stale reads and for a restart with older data. */
  snapshot() {
    const copies = [...this.streams].map(([name, stream]) => [name, { ...stream, messages: [...stream.messages] }])
    return new JetStream(new Map(copies))
  }

  hasStream(name) {
    return this.streams.has(name)
  }

  streamInfo(name) {
    return this.hasStream(name) ? { replicas: this.stream(name).replicas, remade: false } : undefined
  }

  addStream(settings) {
    if (!this.hasStream(settings.name)) this.streams.set(settings.name, { ...settings, messages: [], lastSeq: 0 })
    return this.streamInfo(settings.name)
  }

  append(subject, data, condition, time) {
    const stream = [...this.streams.values()].find(({ subjects }) => matches(subjects, subject))
    if (stream === undefined) throw new Error('no responders')
    const last = this.last(stream.name, subject)
    if (condition && condition.expected !== (last?.seq ?? 0)) throw new WrongSequence('wrong last sequence')
    const replaced = last && stream.lastOnly ? stream.messages.splice(stream.messages.indexOf(last), 1)[0] : undefined
    const message = { seq: ++stream.lastSeq, subject, data, time, ...condition }
    stream.messages.push(message)
    predecessors.set(message, replaced)
    return stream.lastSeq
  }

  last(name, filter) {
    return this.stream(name).messages.findLast(({ subject }) => matches(filter, subject)) ?? null
  }

  next(name, filter, from) {
    return this.stream(name).messages.find(({ seq, subject }) => seq >= from && matches(filter, subject)) ?? null
  }

  remove(name, seq) {
    const { messages } = this.stream(name)
    const index = messages.findIndex((message) => message.seq === seq)
    if (index < 0) throw new Error('no message found')
    this.removed.push({ name, message: messages.splice(index, 1)[0] })
  }

  /** After `kill -9`, NATS 2.9 can have a removed message again, and 2.10 one that it had replaced, `age` writes earlier. */
  bringBackRemoved(age) {
    for (const { name, message } of this.removed.splice(0).reverse()) {
      const { messages, lastOnly } = this.stream(name)
      const back = this.versionsOf(message)[age]
      if (back === undefined || (lastOnly && this.last(name, back.subject) !== null)) continue
      messages.splice(messages.findLastIndex(({ seq }) => seq < back.seq) + 1, 0, back)
    }
  }

  /** The message and those that it has replaced, newest first. */
  versionsOf(message) {
    return message === undefined ? [] : [message, ...this.versionsOf(predecessors.get(message))]
  }

  stream(name) {
    if (!this.hasStream(name)) throw new Error('stream not found')
    return this.streams.get(name)
  }
}
