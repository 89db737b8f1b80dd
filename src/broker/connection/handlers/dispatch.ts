import { readDisconnect } from '../../../mqtt/control.js'
import type { Frame } from '../../../mqtt/frame.js'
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
} from '../../../mqtt/packet.js'
import { Reason, reasonText } from '../../../mqtt/reasons.js'
import type { Events } from '../../events.js'
import { ending } from '../../model/endings.js'
import type { Session } from '../../session/session.js'
import type { Connection } from '../connection.js'
import { type ConnectContext, expiryOf, onConnect } from './connect.js'
import { onAck, onPublish, onRelease, type PublishContext } from './publish.js'
import { onSubscribe, onUnsubscribe, type SubscribeContext } from './subscribe.js'

export type DispatchContext = ConnectContext &
  PublishContext &
  SubscribeContext & {
    readonly events: Pick<Events, 'packetReceived'>
  }

/** Hands one whole packet to its handler. A handler throws ProtocolFault or EndConnection to close the connection. */
export class Dispatcher {
  constructor(private readonly context: DispatchContext) {}

  dispatch(connection: Connection, frame: Frame): void {
    const { context } = this
    const { session } = connection
    const type = frame.header >> 4
    context.counters.received[frame.header]++
    if (context.events.packetReceived.heard) context.events.packetReceived.emit(connection, frame)
    if (type === PUBLISH && session !== undefined) return onPublish(context, connection, session, frame)
    // Which flags CONNECT may have depends on the version that it gives.
    if (frame.header !== headerOf(type) && type !== CONNECT) checkFlags(connection, frame, type)
    if (session === undefined) onConnect(context, connection, frame)
    else if (type === PUBACK || type === PUBREC || type === PUBCOMP) onAck(connection, session, frame)
    else if (type === PUBREL) onRelease(context, connection, session, frame)
    else onRarePacket(context, connection, session, frame, type)
  }
}

function onRarePacket(
  context: DispatchContext,
  connection: Connection,
  session: Session,
  frame: Frame,
  type: number,
): void {
  switch (type) {
    case SUBSCRIBE:
      return onSubscribe(context, connection, session, frame)
    case UNSUBSCRIBE:
      return onUnsubscribe(context, connection, session, frame)
    case PINGREQ:
      frame.finish()
      return connection.writer.pong()
    case DISCONNECT:
      return onDisconnect(context, connection, session, frame)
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
  const repeated = connection.writer.version === 3 && frame.header === ((type << 4) | DUP | 2)
  if (!repeated || headerOf(type) !== (frame.header & ~DUP)) frame.failHeader('has the wrong flags')
  frame.header = frame.bytes[frame.start] = headerOf(type)
}

function onDisconnect(context: DispatchContext, connection: Connection, session: Session, frame: Frame): void {
  const { reasonCode = Reason.success, properties } = readDisconnect(frame, connection.writer.version)
  const seconds = properties?.sessionExpiryInterval
  if (seconds !== undefined) {
    if (seconds > 0 && session.expiry === 0) {
      frame.fail('session expiry interval', 'is not 0, though it was 0 in CONNECT', Reason.protocolError)
    }
    session.expiry = expiryOf(seconds)
  }
  if (reasonCode === Reason.success) context.wills.cancel(session) // [MQTT-3.14.4-3]
  const detail = reasonCode === Reason.success ? '' : ` with reason ${reasonText(reasonCode)}`
  connection.close(ending('disconnect', `the client sent DISCONNECT${detail}`))
}
