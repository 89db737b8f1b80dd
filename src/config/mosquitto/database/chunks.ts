import { Frame } from '../../../mqtt/frame.js'
import { decodeProperties, type MessageProperties } from '../../../mqtt/message-properties.js'
import { PUBLISH, type QoS } from '../../../mqtt/packet.js'
import { Property, PropertyBlock } from '../../../mqtt/properties.js'
import { nameFault, stringFault } from '../../../mqtt/utf8.js'
import { parseRequestedFilter } from '../../../topics/filter.js'
import { topicFault } from '../../../topics/topic.js'
import { type Chunk, NEVER, type StoredDelivery } from './records.js'

// From format 5 (Mosquitto 1.6) on, a chunk is a C struct of numbers followed by its texts. Before, each text had its
// length in front. Numbers are big-endian, except those of 64 bits, which are as the machine held them.

const CHUNK_NAMES = ['', 'settings', 'message', 'delivery', 'retained', 'subscription', 'client'] as const
const MAX_SUBSCRIPTION_ID = 0xfffffff
/** Mosquitto's numbers for the states of an outgoing message. Any other means that it may have been sent. */
const STATES: Record<number, StoredDelivery['state']> = { 6: 'released', 9: 'released', 11: 'waiting' }

export class BadChunk extends Error {}

/** A cursor over one chunk. */
class Fields extends Frame {
  override fail(field: string, rule: string): never {
    throw new BadChunk(`its ${field} ${rule}`)
  }

  /** On a little-endian machine, these sort as the messages were published. */
  key(): string {
    return this.bytes.readBigUInt64LE(this.take('message number', 8)).toString(16).padStart(16, '0')
  }

  /** Undefined for 0. Of the two byte orders, the machine's own gives the smaller time. */
  time(): number | undefined {
    const at = this.take('time', 8)
    return 1000 * Math.min(Number(this.bytes.readBigUInt64LE(at)), Number(this.bytes.readBigUInt64BE(at))) || undefined
  }

  qos(): QoS {
    const qos = this.byte('QoS')
    return qos > 2 ? this.fail('QoS', `is ${qos}`) : (qos as QoS)
  }

  slice(field: string, length = this.uint16(field)): Buffer {
    return this.bytes.subarray(this.take(field, length), this.at)
  }

  checked(field: string, faultOf: (text: string) => unknown, length?: number): string {
    const bytes = this.slice(field, length)
    const fault = stringFault(bytes, 0, bytes.length) ?? faultOf(bytes.toString())
    return typeof fault === 'string' ? this.fail(field, fault) : bytes.toString()
  }

  clientId(length?: number): string {
    return this.checked('client id', (id) => (id === '' ? 'is empty' : nameFault(id)), length)
  }

  /** A name that only describes a message is no reason to lose it. */
  label(length?: number): string {
    return this.slice('sender', length).toString().replaceAll('\0', '')
  }

  /** Goes to the texts at the chunk's end, past padding that differs between machines. */
  skipToLast(length: number): void {
    this.take('text', Math.max(0, this.end - this.at - length))
  }

  properties(): MessageProperties {
    if (this.at === this.end) return {}
    const block = new PropertyBlock().read(this, PUBLISH)
    if (block.offsetOf(Property.topicAlias) !== 0) this.fail('properties', 'hold a topic alias')
    return decodeProperties(this.bytes, block.start, block.end)
  }
}

/** Undefined for a chunk that holds nothing to import. Throws a BadChunk. */
export function readChunk(type: number, bytes: Buffer, version: number): Chunk | undefined {
  const fields = Object.assign(new Fields(), { bytes, end: bytes.length })
  const name = CHUNK_NAMES[type]
  if (name === 'settings') return undefined
  if (!name) throw new BadChunk(`its type ${type} is unknown`)
  if (name === 'retained') return { type: name, key: fields.key() }
  return (version >= 5 ? STRUCT_READERS : OLD_READERS)[name](fields, version)
}

type Readers = Record<'message' | 'delivery' | 'subscription' | 'client', (fields: Fields, version: number) => Chunk>

function stateOf(qos: QoS, state: number, outgoing: boolean): StoredDelivery['state'] {
  if (!outgoing) return 'incoming'
  return qos === 0 ? 'waiting' : qos === 1 && STATES[state] === 'released' ? 'sent' : (STATES[state] ?? 'sent')
}

const STRUCT_READERS: Readers = {
  message(fields) {
    const [key, expiresAt, size] = [fields.key(), fields.time(), fields.uint32('payload')]
    const [, idLength, nameLength, topicLength] = Array.from({ length: 5 }, () => fields.uint16('header'))
    const [qos, retain] = [fields.qos(), fields.byte('retain flag') !== 0]
    const [clientId, username] = [fields.label(idLength), fields.label(nameLength) || undefined]
    const topic = fields.checked('topic', topicFault, topicLength)
    const [payload, properties] = [fields.slice('payload', size), fields.properties()]
    return { type: 'message', key, message: { topic, payload, qos, retain, properties, expiresAt, clientId, username } }
  },

  delivery(fields) {
    const [key, packetId, idLength, qos] = [
      fields.key(),
      fields.uint16('packet id'),
      fields.uint16('header'),
      fields.qos(),
    ]
    const [state, flags, direction] = fields.slice('state', 3)
    const clientId = fields.clientId(idLength)
    // A block of properties may follow, whose only one is the subscription identifier.
    const hasIdentifier =
      fields.at < fields.end && fields.varint('properties') > 0 && fields.byte('property') === Property.subscriptionId
    const identifier = (hasIdentifier && fields.varint('subscription identifier')) || undefined
    const delivery = {
      state: stateOf(qos, state, direction !== 0),
      packetId,
      qos,
      retain: flags >> 4 !== 0,
      identifier,
    }
    return { type: 'delivery', clientId, key, delivery }
  },

  subscription(fields) {
    const identifier = fields.uint32('identifier') || undefined
    if (identifier && identifier > MAX_SUBSCRIPTION_ID) fields.fail('identifier', 'is too large')
    const [idLength, filterLength, qos, options] = [
      fields.uint16('header'),
      fields.uint16('header'),
      fields.qos(),
      fields.byte('options'),
    ]
    fields.skipToLast(idLength + filterLength)
    const [clientId, requested] = [
      fields.clientId(idLength),
      fields.checked('filter', parseRequestedFilter, filterLength),
    ]
    const subscription = {
      requested,
      qos,
      noLocal: (options & 4) !== 0,
      retainAsPublished: (options & 8) !== 0,
      identifier,
    }
    return { type: 'subscription', clientId, subscription }
  },

  client(fields, version) {
    const [expiresAt, expiryInterval, , idLength] = [
      fields.time(),
      fields.uint32('expiry'),
      fields.uint16('header'),
      fields.uint16('header'),
    ]
    const [port, nameLength] = version >= 6 ? [fields.uint16('port'), fields.uint16('header')] : [0, 0]
    fields.skipToLast(idLength + nameLength)
    const client = { clientId: fields.clientId(idLength), port, expiryInterval, expiresAt }
    // For a client without a name, Mosquitto 2.0.11 writes the name of the one before, followed by stray memory.
    const end = fields.bytes.indexOf(0, fields.at)
    if (end >= 0) return { type: 'client', client, staleName: fields.bytes.toString('utf8', fields.at, end) }
    return {
      type: 'client',
      client: { ...client, username: fields.checked('user name', nameFault, nameLength) || undefined },
    }
  },
}

const OLD_READERS: Readers = {
  message(fields, version) {
    const [key, clientId, username] = [fields.key(), fields.label(), (version === 4 && fields.label()) || undefined]
    fields.take('header', version === 4 ? 6 : 4)
    const [topic, qos, retain] = [fields.checked('topic', topicFault), fields.qos(), fields.byte('retain flag') !== 0]
    const payload = fields.slice('payload', fields.uint32('payload'))
    return { type: 'message', key, message: { topic, payload, qos, retain, properties: {}, clientId, username } }
  },

  delivery(fields) {
    const [clientId, key, packetId, qos] = [fields.clientId(), fields.key(), fields.uint16('packet id'), fields.qos()]
    const [retain, direction, state] = fields.slice('state', 3)
    const delivery = { state: stateOf(qos, state, direction !== 0), packetId, qos, retain: retain !== 0 }
    return { type: 'delivery', clientId, key, delivery }
  },

  subscription: (fields) => ({
    type: 'subscription',
    clientId: fields.clientId(),
    subscription: { requested: fields.checked('filter', parseRequestedFilter), qos: fields.qos() },
  }),

  client: (fields) => ({ type: 'client', client: { clientId: fields.clientId(), port: 0, expiryInterval: NEVER } }),
}
