import { randomBytes } from 'node:crypto'
import type { Access, Credentials, Identity, Login, Permits } from '../../auth/access.js'
import { type Connect, readConnect, readVersion } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { NEVER_EXPIRES } from '../../mqtt/packet.js'
import { Reason } from '../../mqtt/reasons.js'
import { withPort } from '../../text/phrases.js'
import { MAX_ALIASES } from '../aliases.js'
import type { Connection } from '../connection.js'
import { type Ending, ending } from '../endings.js'
import { textBytes } from '../memory-budget.js'
import { Message } from '../message.js'
import { Origin } from '../origin.js'
import { recordSize } from '../record.js'
import type { Session } from '../session.js'

/** The most that CONNACK takes, and what an assigned client id adds. */
const CONNACK_BYTES = 19
const ASSIGNED_ID_BYTES = 26

/** A CONNECT whose client has logged in. */
interface Request {
  packet: Connect
  identity: Identity
  /** What the login was checked against, which a reload may have replaced since. */
  access: Access
  will: Message | undefined
  expiry: number
}

/** A 5.0 Session Expiry Interval in ms. */
export const expiryOf = (seconds: number): number =>
  seconds === NEVER_EXPIRES ? Number.POSITIVE_INFINITY : 1000 * seconds

/** CONNECT, step by step: read, check, log in, check the will, claim the session, answer. */
export function onConnect(connection: Connection, frame: Frame): void {
  const packet = read(connection, frame)
  // The packet is kept during the login, and its names in several encodings afterwards.
  connection.charge(2 * (frame.end - frame.start) + 8 * (textBytes(packet.clientId) + textBytes(packet.username)))
  const refusal = checkRequest(connection, packet)
  if (refusal !== undefined) return connection.close(refusal)
  const { access } = connection.broker
  const login = logIn(connection, packet)
  if (login instanceof Promise) connection.suspend(login, (result) => loggedIn(connection, packet, result, access))
  else loggedIn(connection, packet, login, access)
}

function read(connection: Connection, frame: Frame): Connect {
  const { sender } = connection
  connection.answerable = true
  sender.version = readVersion(frame)
  sender.v5 = sender.version === 5
  const packet = readConnect(frame, sender.version)
  sender.maxPacketSize = Math.min(sender.maxPacketSize, packet.properties?.maximumPacketSize ?? sender.maxPacketSize)
  connection.clientId = packet.clientId || `auto-${randomBytes(9).toString('hex')}` // [MQTT-3.1.3-6]
  connection.username = packet.username
  connection.cleanStart = packet.clean === true
  return packet
}

function checkRequest({ broker, sender, bridge }: Connection, packet: Connect): Ending | undefined {
  const { connections } = broker.config.limits
  if (packet.clientId === '' && (sender.version === 3 || (sender.version === 4 && !packet.clean))) {
    return ending('invalid-client-id', 'an empty client id needs a clean session and MQTT 3.1.1 or later')
  }
  if (packet.properties?.authenticationMethod !== undefined) {
    return ending('unsupported-authentication', 'it asks for enhanced authentication, which hubctl does not offer')
  }
  if (sender.maxPacketSize < CONNACK_BYTES + (packet.clientId === '' ? ASSIGNED_ID_BYTES : 0)) {
    return ending('oversize-packet', `its Maximum Packet Size of ${sender.maxPacketSize} leaves no room for CONNACK`)
  }
  if (broker.stopping) return ending('unavailable', 'the broker is shutting down')
  const replaces = broker.sessions.get(packet.clientId)?.connection !== undefined
  if (broker.sessions.online >= connections && !replaces && bridge === undefined) {
    return ending('connection-limit', `${connections} clients are connected (limits.connections)`)
  }
  if (broker.memory.connections.overdraft > 0 && !replaces && bridge === undefined) {
    return ending('state-limit', `there is no memory for more than ${broker.sessions.online} clients (limits.state)`)
  }
  return undefined
}

function logIn(connection: Connection, { username, password }: Connect): Login | Promise<Login> {
  const { broker, bridge, peer, clientId = '' } = connection
  if (bridge !== undefined) return { identity: { kind: 'trusted', username: `bridge:${bridge}` } }
  const credentials: Credentials = { clientId, username, password, peer }
  const builtIn = (): Login | Promise<Login> => broker.access.login(credentials, () => connection.gone)
  return broker.hooks.authenticate?.(credentials, builtIn) ?? builtIn()
}

function loggedIn(connection: Connection, packet: Connect, login: Login, access: Access): void {
  if ('refused' in login) return connection.close(ending(login.refused, login.why))
  const { broker, peer, bridge, clientId = '' } = connection
  const { identity } = login
  connection.origin = bridge
    ? new Origin('bridge', bridge)
    : new Origin('client', clientId, identity.username ?? packet.username, withPort(peer.address, peer.port))
  const will = willOf(packet, connection.origin)
  const request: Request = { packet, identity, access, will, expiry: sessionExpiry(connection, packet) }
  if (broker.peers === undefined) return admit(connection, request)
  // Checked here too, so that a client who will be refused takes no session from another node.
  if (permitsOrClose(connection, request) === undefined) return
  const needsStore = will !== undefined || request.expiry > 0
  const claim = broker.peers.claim(connection, identity, needsStore, () => admit(connection, request))
  connection.suspend(claim, (refusal) => refusal && connection.close(refusal))
}

function permitsOrClose(connection: Connection, { packet, identity, access, will }: Request): Permits | undefined {
  const { broker, peer, clientId = '' } = connection
  const permits = broker.access.permitsOf(identity, clientId)
  const revoked = access === broker.access ? undefined : broker.access.revoked(identity, peer, access)
  const refusal =
    permits === undefined || revoked !== undefined
      ? ending('not-authorized', revoked ?? 'its user left the config during the login')
      : (checkRequest(connection, packet) ?? (will && checkWill(connection, identity, permits, will)))
  if (refusal !== undefined) connection.close(refusal)
  return connection.ending === undefined ? permits : undefined
}

function admit(connection: Connection, request: Request): void {
  const { broker, clientId = '' } = connection
  const { packet, identity, will, expiry } = request
  const permits = permitsOrClose(connection, request)
  if (permits === undefined) return
  const refusal =
    broker.sessions.checkOwner(clientId, identity) ??
    broker.sessions.checkRoom(clientId, identity, expiry, will === undefined ? 0 : recordSize(will))
  if (refusal !== undefined) return connection.close(refusal)
  const { session, resumed, written } = broker.sessions.claim(connection, identity, permits, expiry)
  if (will) broker.wills.set(session, will, 1000 * (packet.will?.properties?.willDelayInterval ?? 0))
  if (written || will) connection.sender.holdForCommit()
  accept(connection, packet, session, resumed)
}

function willOf({ will, willProperties }: Connect, origin: Origin): Message | undefined {
  return will && Message.of({ ...will, properties: willProperties }, origin.as('will'))
}

function checkWill(connection: Connection, identity: Identity, permits: Permits, will: Message): Ending | undefined {
  const { broker, clientId = '' } = connection
  const verdict =
    broker.hooks.authorizePublish?.({ clientId, identity, permits }, will) ?? permits.explainPublish(will.topic)
  return verdict.allowed ? undefined : ending('will-denied', `its will on ${will.topic} is denied: ${verdict.why}`)
}

function sessionExpiry({ sender, broker }: Connection, packet: Connect): number {
  if (sender.v5) return expiryOf(packet.properties?.sessionExpiryInterval ?? 0)
  return packet.clean ? 0 : broker.config.sessions.expiry
}

function accept(connection: Connection, packet: Connect, session: Session, resumed: boolean): void {
  const { broker, sender } = connection
  const { sessions, limits } = broker.config
  const asked = packet.keepalive ?? 0
  // Only a 5.0 client can be told of a shorter keepalive; an older one would be cut off for keeping its word.
  const cap = sender.v5 && sessions.maxKeepalive ? Math.min(Math.ceil(sessions.maxKeepalive / 1000), 0xffff) : 0
  connection.keepalive = cap > 0 && (asked === 0 || asked > cap) ? cap : asked
  sender.window = Math.min(sessions.window, packet.properties?.receiveMaximum ?? 0xffff)
  sender.allowAliases(packet.properties?.topicAliasMaximum ?? 0)
  const properties = {
    receiveMaximum: limits.unreleased,
    maximumPacketSize: limits.packetSize,
    topicAliasMaximum: MAX_ALIASES,
    ...(connection.keepalive !== asked && { serverKeepAlive: connection.keepalive }),
    ...(packet.clientId === '' && { assignedClientIdentifier: session.clientId }), // [MQTT-3.2.2-16]
  }
  const sessionPresent = resumed && sender.version > 3
  sender.control({ cmd: 'connack', sessionPresent, returnCode: 0, reasonCode: Reason.success, properties })
  connection.accepted(session)
  broker.sessions.attach(session, connection, resumed)
}
