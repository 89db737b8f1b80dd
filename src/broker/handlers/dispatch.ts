import { readDisconnect } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import {
  AUTH,
  CONNECT,
  DISCONNECT,
  DUP,
  headerOf,
  PINGREQ,
  PUBACK,
  PUBCOMP,
  PUBLISH,
  PUBREC,
  PUBREL,
  SUBSCRIBE,
  UNSUBSCRIBE,
} from '../../mqtt/packet.js'
import { Reason, reasonText } from '../../mqtt/reasons.js'
import type { Connection } from '../connection.js'
import { ending } from '../endings.js'
import type { Session } from '../session.js'
import { expiryOf, onConnect } from './connect.js'
import { onAck, onPublish, onRelease } from './publish.js'
import { onSubscribe, onUnsubscribe } from './subscribe.js'

/** Hands one whole packet to its handler. A handler throws a ProtocolFault to close the connection. */
export function dispatch(connection: Connection, frame: Frame): void {
  const { session, broker } = connection
  const type = frame.header >> 4
  broker.counters.received[frame.header]++
  if (broker.events.packetReceived.heard) broker.events.packetReceived.emit(connection, frame)
  if (type === PUBLISH && session !== undefined) return onPublish(connection, session, frame)
  broker.router.run.end()
  if (frame.header !== headerOf(type)) checkFlags(connection, frame, type)
  if (session === undefined) onConnect(connection, frame)
  else if (type === PUBACK || type === PUBREC || type === PUBCOMP) onAck(connection, session, frame)
  else if (type === PUBREL) onRelease(connection, session, frame)
  else onRarePacket(connection, session, frame, type)
}

function onRarePacket(connection: Connection, session: Session, frame: Frame, type: number): void {
  switch (type) {
    case SUBSCRIBE:
      return onSubscribe(connection, session, frame)
    case UNSUBSCRIBE:
      return onUnsubscribe(connection, session, frame)
    case PINGREQ:
      frame.finish()
      return connection.sender.pong()
    case DISCONNECT:
      return onDisconnect(connection, session, frame)
    case CONNECT:
      return frame.failHeader('begins a second CONNECT', Reason.protocolError) // [MQTT-3.1.0-2]
    case AUTH:
      return frame.failHeader('begins AUTH, with no authentication method agreed', Reason.protocolError)
    case 0:
      return frame.failHeader('gives a type that MQTT forbids')
    default:
      return frame.failHeader('gives a type that only a server sends', Reason.protocolError)
  }
}

/** [MQTT-2.1.3-1] */
function checkFlags(connection: Connection, frame: Frame, type: number): void {
  // MQTT 3.1 marks a repeated PUBREL, SUBSCRIBE or UNSUBSCRIBE as a duplicate.
  const repeated = connection.sender.version === 3 && frame.header === ((type << 4) | DUP | 2)
  if (!repeated || headerOf(type) !== (frame.header & ~DUP)) frame.failHeader('has the wrong flags')
  frame.header = frame.bytes[frame.start] = headerOf(type)
}

function onDisconnect(connection: Connection, session: Session, frame: Frame): void {
  const { reasonCode = Reason.success, properties } = readDisconnect(frame, connection.sender.version)
  const seconds = properties?.sessionExpiryInterval
  if (seconds !== undefined) {
    if (seconds > 0 && session.expiry === 0) {
      frame.fail('session expiry interval', 'is not 0, though it was 0 in CONNECT', Reason.protocolError)
    }
    session.expiry = expiryOf(seconds)
  }
  if (reasonCode === Reason.success) connection.broker.wills.cancel(session) // [MQTT-3.14.4-3]
  const detail = reasonCode === Reason.success ? '' : ` with reason ${reasonText(reasonCode)}`
  connection.close(ending('disconnect', `the client sent DISCONNECT${detail}`))
}
