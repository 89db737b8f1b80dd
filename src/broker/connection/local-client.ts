import type { Access, Identity, Permits } from '../../auth/access.js'
import { type Ending, ending } from '../model/endings.js'
import { Origin } from '../model/origin.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { Wire } from '../ports/wire.js'
import type { Session } from '../session/session.js'
import type { Sessions } from '../session/sessions.js'
import type { Connection } from './connection.js'

export interface LocalClientContext {
  readonly access: Access
  readonly cluster: ClusterPort
  readonly sessions: Pick<Sessions, 'attach' | 'checkOwner' | 'checkRoom' | 'claim'>
  readonly stopping: boolean
  accept(wire: Wire, bridge?: string): Connection
}

/** The bridge or plugin that a local client acts for. */
export interface LocalOwner {
  kind: 'bridge' | 'plugin'
  name: string
}

export interface LocalClientOptions extends LocalOwner {
  clientId: string
  /** Resumes a stored session that never expires. Otherwise the session is clean, and unknown to other nodes' claims. */
  persistent?: boolean
  /** How many QoS 1 and 2 deliveries may await their ack at first. */
  maxInflight?: number
  /** Receives the MQTT 5.0 packets that the broker sends, and applies backpressure as a `Wire` does. */
  output?: Partial<Pick<Wire, 'buffered' | 'write' | 'pause' | 'resume'>>
  /** Called once, when the connection has been refused or has ended. */
  onClose?(why: string): void
}

export function localIdentity({ kind, name }: LocalOwner): Identity {
  return { kind: 'trusted', username: `${kind}:${name}`, ...(kind === 'plugin' && { plugin: name }) }
}

/**
 * A client inside the broker's process. It has a real connection and session, so delivery, limits on memory and the
 * trace treat it like any other. It sends no CONNECT, and needs no login or permits.
 */
export class LocalClient {
  private readonly connection: Connection

  constructor(
    private readonly context: LocalClientContext,
    options: LocalClientOptions,
  ) {
    const { kind, name, clientId, persistent = false, maxInflight = 0 } = options
    const wire = wireOf(options, () => options.onClose?.(connection.ending?.why ?? 'it was closed'))
    const connection = context.accept(wire, kind === 'bridge' ? name : undefined)
    this.connection = connection
    connection.clientId = clientId
    connection.cleanStart = !persistent
    connection.origin = new Origin(kind, name)
    connection.writer.version = 5
    connection.writer.v5 = true
    this.setMaxInflight(maxInflight)

    const identity = localIdentity(options)
    const admit = (): void => this.admit(clientId, identity, persistent ? Number.POSITIVE_INFINITY : 0)
    const { peers } = context.cluster
    if (!persistent || peers === undefined) admit()
    else connection.suspend(peers.claim(connection, identity, true, admit), (end) => end && connection.close(end))
  }

  /** Unset if it was refused. In a cluster, a persistent session is also unset until its client id has been claimed. */
  get session(): Session | undefined {
    return this.connection.session
  }

  /** Passes MQTT 5.0 packets to the broker. */
  send(bytes: Buffer): void {
    this.connection.received(bytes, bytes.length)
  }

  setMaxInflight(count: number): void {
    this.connection.writer.maxInflight = count
  }

  /** Has the broker send every unacknowledged message again, in order. Call it within a turn. */
  resend(): void {
    if (this.connection.ending === undefined) this.session?.deliveryQueue.requeue(0)
  }

  /** Call it when `output.buffered` has fallen to 0. */
  drained(): void {
    if (this.connection.writer.backlog > 0) this.connection.drained()
  }

  /** Ends the connection as a DISCONNECT does. */
  disconnect(why: string): void {
    this.connection.close(ending('disconnect', why))
  }

  /** Ends the connection as a network failure does, which the trace shows as a problem. */
  fail(why: string): void {
    this.connection.closed(why)
  }

  private admit(clientId: string, identity: Identity, expiry: number): void {
    const { connection, context } = this
    if (connection.ending !== undefined) return
    const refusal = this.refusal(clientId, identity, expiry)
    if (refusal !== undefined) return connection.close(refusal)
    const permits = context.access.permitsOf(identity, clientId) as Permits
    const { session, resumed, written } = context.sessions.claim(connection, identity, permits, expiry)
    if (written) connection.writer.holdForCommit()
    connection.accepted(session)
    context.sessions.attach(session, connection, resumed)
  }

  private refusal(clientId: string, identity: Identity, expiry: number): Ending | undefined {
    const { sessions, stopping } = this.context
    if (stopping) return ending('unavailable', 'the broker is shutting down')
    return sessions.checkOwner(clientId, identity) ?? sessions.checkRoom(clientId, identity, expiry, 0)
  }
}

function wireOf({ kind, name, output = {} }: LocalClientOptions, close: () => void): Wire {
  const [address, listener] = kind === 'bridge' ? ['bridge', `bridge:${name}`] : ['in-process', 'plugin']
  return {
    peer: { address, port: 0, listener, loopback: true },
    get buffered() {
      return output.buffered ?? 0
    },
    write: (bytes, start, end, lasting) => output.write?.(bytes, start, end, lasting),
    pause: () => output.pause?.(),
    resume: () => output.resume?.(),
    close,
  }
}
