import type { Connection, Session, Subscription } from '../broker/index.js'
import type { Draft, Message } from '../broker/model/message.js'
import { SYSTEM } from '../broker/model/origin.js'
import { VERSION_NAMES } from '../mqtt/packet.js'
import { UserError } from '../text/user-error.js'
import type { ClientInfo, HubMessage, Publication, SubscriptionInfo, Who } from './types.js'

// Builds the plain objects that hooks receive. None refers to anything that the broker reuses or relies on.

// Cached, because consecutive messages mostly have the same publisher.
let lastOrigin = SYSTEM
let lastFrom: HubMessage['from'] = Object.freeze(SYSTEM.toJSON())

export function viewOfMessage(message: Message): HubMessage {
  const { bytes, payloadStart, end, origin } = message
  const payload = Buffer.allocUnsafe(end - payloadStart)
  bytes.copy(payload, 0, payloadStart, end)
  if (origin !== lastOrigin) {
    lastOrigin = origin
    lastFrom = Object.freeze(origin.toJSON())
  }
  return {
    id: message.id,
    topic: message.topic.toString(),
    payload,
    qos: message.qos,
    retain: message.retain,
    properties: message.propertiesStart === payloadStart ? {} : message.properties,
    time: message.receivedAt,
    from: lastFrom,
  }
}

/** Checks the types, since a plugin may be plain JavaScript. `Message.of` checks the values. */
export function draftOf({ topic, payload = '', qos, retain = false, properties }: Publication): Draft {
  if (typeof topic !== 'string') throw new UserError('The topic must be a string')
  if (typeof retain !== 'boolean') throw new UserError('retain must be true or false')
  if (typeof payload === 'string') return { topic, payload, qos, retain, properties }
  if (!(payload instanceof Uint8Array)) throw new UserError('The payload must be a string or a Buffer')
  return { topic, payload: Buffer.from(payload.buffer, payload.byteOffset, payload.length), qos, retain, properties }
}

/** `username` is set only if a login verified it, or a plugin granted it. */
export const whoIs = ({ clientId, identity }: Pick<Session, 'clientId' | 'identity'>): Who => ({
  clientId,
  username: identity.username,
})

export function viewOfClient(connection: Connection): ClientInfo {
  const { clientId = '', session, peer, writer, cleanStart, keepalive } = connection
  return {
    ...(session ? whoIs(session) : { clientId, username: connection.username }),
    address: peer.address,
    port: peer.port,
    listener: peer.listener,
    protocol: VERSION_NAMES[writer.version] as ClientInfo['protocol'],
    cleanStart,
    keepalive,
  }
}

export function viewOfSubscription({ session, requested, qos }: Subscription): SubscriptionInfo {
  return { ...whoIs(session), filter: requested, qos }
}
