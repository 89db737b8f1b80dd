import { randomBytes } from 'node:crypto'
import type { Access, Credentials, Identity, Login, Permits } from '../../../auth/access.js'
import { isOwnBridgeState } from '../../../auth/permits.js'
import type { Config } from '../../../config/config.js'
import { type Connect, readConnect, readVersion } from '../../../mqtt/connect.js'
import type { Frame } from '../../../mqtt/frame.js'
import { NEVER_EXPIRES, OLD_QOS2_WINDOW } from '../../../mqtt/packet.js'
import { Reason } from '../../../mqtt/reasons.js'
import { withPort } from '../../../text/phrases.js'
import { type Ending, ending } from '../../model/endings.js'
import { Message } from '../../model/message.js'
import { Origin } from '../../model/origin.js'
import { recordSize } from '../../model/record.js'
import type { ClusterPort } from '../../ports/cluster.js'
import type { Hooks } from '../../ports/hooks.js'
import { type MemoryBudget, textBytes } from '../../runtime/memory-budget.js'
import type { Session } from '../../session/session.js'
import type { Sessions } from '../../session/sessions.js'
import type { Wills } from '../../session/wills.js'
import { MAX_ALIASES } from '../aliases.js'
import type { Connection } from '../connection.js'

/** The most that CONNACK takes, and what an assigned client id adds. */
const CONNACK_BYTES = 19
const ASSIGNED_ID_BYTES = 26

export interface ConnectContext {
  readonly access: Access
  readonly cluster: ClusterPort
  readonly config: Config
  readonly hooks: Pick<Hooks, 'authenticate' | 'authorizePublish'>
  readonly memory: MemoryBudget
  readonly sessions: Pick<Sessions, 'attach' | 'checkOwner' | 'checkRoom' | 'claim' | 'get' | 'online'>
  readonly stopping: boolean
  readonly turn: { readonly wall: number }
  readonly wills: Pick<Wills, 'cancel' | 'set'>
}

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
export function onConnect(context: ConnectContext, connection: Connection, frame: Frame): void {
  const packet = read(connection, frame)
  // The packet is kept during the login, and its names in several encodings afterwards.
  connection.charge(2 * (frame.end - frame.start) + 8 * (textBytes(packet.clientId) + textBytes(packet.username)))
  const refusal = checkRequest(context, connection, packet)
  if (refusal !== undefined) return connection.close(refusal)
  const { access } = context
  const login = logIn(context, connection, packet)
  if (login instanceof Promise)
    connection.suspend(login, (result) => loggedIn(context, connection, packet, result, access))
  else loggedIn(context, connection, packet, login, access)
}

function read(connection: Connection, frame: Frame): Connect {
  const { writer } = connection
  connection.answerable = true
  writer.version = readVersion(frame)
  writer.v5 = writer.version === 5
  const packet = readConnect(frame, writer.version)
  writer.maxPacketSize = Math.min(writer.maxPacketSize, packet.properties?.maximumPacketSize ?? writer.maxPacketSize)
  connection.clientId = packet.clientId || `auto-${randomBytes(9).toString('hex')}` // [MQTT-3.1.3-6]
  connection.username = packet.username
  connection.bridgeMode = packet.bridgeMode
  connection.cleanStart = packet.clean
  return packet
}

function checkRequest(context: ConnectContext, connection: Connection, packet: Connect): Ending | undefined {
  const { writer, clientId = '' } = connection
  const ban = connection.banBy(context.access, context.turn.wall)
  if (ban !== undefined) return ban
  const { connections } = context.config.limits
  if (packet.clientId === '' && (writer.version === 3 || (writer.version === 4 && !packet.clean))) {
    return ending('invalid-client-id', 'an empty client id needs a clean session and MQTT 3.1.1 or later')
  }
  if (packet.properties?.hasAuthenticationMethod) {
    return ending('unsupported-authentication', 'it asks for enhanced authentication, which hubctl does not offer')
  }
  if (writer.maxPacketSize < CONNACK_BYTES + (packet.clientId === '' ? ASSIGNED_ID_BYTES : 0)) {
    return ending('oversize-packet', `its Maximum Packet Size of ${writer.maxPacketSize} leaves no room for CONNACK`)
  }
  if (context.stopping) return ending('unavailable', 'the broker is shutting down')
  const replaces = context.sessions.get(clientId)?.connection !== undefined
  if (context.sessions.online >= connections && !replaces) {
    return ending('connection-limit', `${connections} clients are connected (limits.connections)`)
  }
  if (context.memory.connections.overdraft > 0 && !replaces) {
    return ending('state-limit', `there is no memory for more than ${context.sessions.online} clients (limits.state)`)
  }
  return undefined
}

function logIn(
  context: ConnectContext,
  connection: Connection,
  { username, password }: Connect,
): Login | Promise<Login> {
  const { peer, clientId = '' } = connection
  const credentials: Credentials = { clientId, username, password, peer }
  const builtIn = (): Login | Promise<Login> => context.access.login(credentials, () => connection.gone)
  return context.hooks.authenticate?.(credentials, builtIn) ?? builtIn()
}

function loggedIn(
  context: ConnectContext,
  connection: Connection,
  packet: Connect,
  login: Login,
  access: Access,
): void {
  if ('refused' in login) return connection.close(ending(login.refused, login.why))
  const { identity } = login
  if (connection.peer.rules?.usernameAsClientId) {
    if (!identity.username)
      return connection.close(
        ending('not-authorized', 'it has no user name, which this listener uses as the client id'),
      )
    connection.clientId = identity.username
  }
  const { peer, clientId = '' } = connection
  const { peers } = context.cluster
  connection.origin = new Origin(
    'client',
    clientId,
    identity.username ?? packet.username,
    withPort(peer.address, peer.port),
  )
  const will = willOf(packet, connection.origin)
  const request: Request = { packet, identity, access, will, expiry: sessionExpiry(context, connection, packet) }
  if (peers === undefined) return admit(context, connection, request)
  // Checked here too, so that a client who will be refused takes no session from another node.
  if (permitsOrClose(context, connection, request) === undefined) return
  const needsStore = will !== undefined || request.expiry > 0
  const claim = peers.claim(connection, identity, needsStore, () => admit(context, connection, request))
  connection.suspend(claim, (refusal) => refusal && connection.close(refusal))
}

function permitsOrClose(
  context: ConnectContext,
  connection: Connection,
  { packet, identity, access, will }: Request,
): Permits | undefined {
  const { peer, clientId = '' } = connection
  const permits = context.access.permitsOf(identity, clientId)
  const expired = (identity.expiresAt ?? Number.POSITIVE_INFINITY) <= context.turn.wall
  // The config, or the user's password, may have changed during the login.
  const revoked = expired ? 'its login has already expired' : context.access.revoked(identity, peer, access)
  const refusal =
    permits === undefined || revoked !== undefined
      ? ending('not-authorized', revoked ?? 'its user left the config during the login')
      : (checkRequest(context, connection, packet) ?? (will && checkWill(context, connection, identity, permits, will)))
  if (refusal !== undefined) connection.close(refusal)
  return connection.ending === undefined ? permits : undefined
}

function admit(context: ConnectContext, connection: Connection, request: Request): void {
  const { clientId = '' } = connection
  const { packet, identity, will, expiry } = request
  const permits = permitsOrClose(context, connection, request)
  if (permits === undefined) return
  const refusal =
    context.sessions.checkOwner(clientId, identity) ??
    context.sessions.checkRoom(clientId, identity, expiry, will === undefined ? 0 : recordSize(will))
  if (refusal !== undefined) return connection.close(refusal)
  const { session, resumed, written } = context.sessions.claim(connection, identity, permits, expiry)
  if (will) context.wills.set(session, will, 1000 * (packet.will?.delayInterval ?? 0))
  if (written || will) connection.writer.holdForCommit()
  accept(context, connection, packet, session, resumed)
}

function willOf({ will }: Connect, origin: Origin): Message | undefined {
  return will && Message.of(will, origin.as('will'))
}

function checkWill(
  context: ConnectContext,
  connection: Connection,
  identity: Identity,
  permits: Permits,
  will: Message,
): Ending | undefined {
  const { clientId = '' } = connection
  // A will is checked again when it is due. A bridge always has one, even if it may only subscribe.
  if (context.config.access.deniedWill === 'drop' || isOwnBridgeState(will.topic, clientId)) return undefined
  const verdict =
    context.hooks.authorizePublish?.({ clientId, identity, permits }, will) ?? permits.explainPublish(will.topic)
  return verdict.allowed ? undefined : ending('will-denied', `its will on ${will.topic} is denied: ${verdict.why}`)
}

function sessionExpiry(context: ConnectContext, { writer }: Connection, packet: Connect): number {
  if (writer.v5) return expiryOf(packet.properties?.sessionExpiryInterval ?? 0)
  return packet.clean ? 0 : context.config.sessions.expiry
}

function accept(
  context: ConnectContext,
  connection: Connection,
  packet: Connect,
  session: Session,
  resumed: boolean,
): void {
  const { writer } = connection
  const { sessions, limits } = context.config
  const asked = packet.keepalive
  // Only a 5.0 client can be given a shorter keepalive. An older one would time out while following its own.
  const cap = writer.v5 && sessions.maxKeepalive ? Math.min(Math.ceil(sessions.maxKeepalive / 1000), 0xffff) : 0
  connection.keepalive = cap > 0 && (asked === 0 || asked > cap) ? cap : asked
  writer.maxInflight = Math.min(
    sessions.window,
    packet.properties?.receiveMaximum ?? (connection.bridgeMode ? OLD_QOS2_WINDOW : 0xffff),
  )
  writer.allowAliases(packet.properties?.topicAliasMaximum ?? 0)
  const properties = writer.v5 && {
    receiveMaximum: limits.unreleased,
    maximumPacketSize: limits.packetSize,
    topicAliasMaximum: MAX_ALIASES,
    ...(connection.keepalive !== asked && { serverKeepAlive: connection.keepalive }),
    ...(packet.clientId === '' && { assignedClientIdentifier: session.clientId }), // [MQTT-3.2.2-16]
  }
  if (properties) writer.control({ cmd: 'connack', sessionPresent: resumed, reasonCode: Reason.success, properties })
  else writer.connack(resumed && writer.version > 3)
  connection.accepted(session)
  context.sessions.attach(session, connection, resumed)
}
