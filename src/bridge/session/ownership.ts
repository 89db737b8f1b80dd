import type { Identity } from '../../auth/access.js'
import { type Broker, localIdentity, type Session } from '../../broker/index.js'
import type { Ending } from '../../broker/model/endings.js'
import { Origin } from '../../broker/model/origin.js'
import type { RemoteSession } from '../../broker/model/saved-session.js'
import type { BridgeConfig } from '../../config/config.js'
import { UserError } from '../../text/user-error.js'
import { CUT_OFF, holdsLease, sessionIdOf } from './local-session.js'
import { newRemoteSession, remoteSessionOf } from './remote-session.js'

/**
 * Claims a bridge's session. In a cluster, the node that has the session runs the bridge, and does not hand it over while
 * its config has the bridge. So the claim on the session's client id elects the node, and a takeover moves the bridge.
 *
 * A former session is one of the same bridge with the id `$bridge/NAME@NODE`. It comes from a broker that has joined the
 * cluster, or from a version in which each node ran its own bridges.
 */
export class Ownership {
  private readonly clientId: string
  private readonly identity: Identity
  private readonly held = new Set<Session>()
  private last: Session | undefined = undefined
  /**
   * The session or its mirror. If it is deleted or lost in NATS, its replacement keeps its client id at the other
   * broker.
   */
  private lastSeen: Session | undefined = undefined
  private released = false

  constructor(
    private readonly broker: Broker,
    private readonly name: string,
  ) {
    this.clientId = sessionIdOf(name)
    this.identity = localIdentity({ kind: 'bridge', name })
  }

  /** Undefined unless this node runs the bridge. */
  get session(): Session | undefined {
    return this.last?.ended === false ? this.last : undefined
  }

  /** The mirror of the session, if another node has it. */
  get elsewhere(): Session | undefined {
    return this.known().find(({ mirror, clientId }) => mirror && clientId === this.clientId)
  }

  get formerIds(): string[] {
    return this.known()
      .map(({ clientId }) => clientId)
      .filter((clientId) => clientId !== this.clientId)
  }

  /** Undefined if another node runs the bridge. Throws if that cannot be determined. */
  async claim(config: BridgeConfig): Promise<Session | undefined> {
    this.lastSeen = this.session ?? this.elsewhere ?? this.lastSeen
    if (!holdsLease(this.broker)) throw new UserError(CUT_OFF)
    if (this.session !== undefined || this.elsewhere?.online) return this.session
    const isNew = !this.known().some(({ clientId }) => clientId === this.clientId)
    const [formerId] = isNew ? this.formerIds : []
    const former = formerId === undefined ? undefined : await this.takeFormer(formerId)
    if (formerId !== undefined && former === undefined) return undefined
    const refusal = await this.take(this.clientId, () => {
      this.last = this.lastSeen = this.hold(this.findOrMake(config, former))
    })
    if (former !== undefined && former !== this.session) this.releaseSession(former)
    // Claiming a client id without creating a session releases the claim on it.
    else if (formerId !== undefined) await this.take(formerId, () => {})
    if (refusal !== undefined && refusal.code !== 'unavailable')
      throw new UserError(`its session is refused: ${refusal.why}`)
    return this.session
  }

  /** Undefined if the session no longer exists, or is in use on another node. */
  async takeFormer(clientId: string): Promise<Session | undefined> {
    let former: Session | undefined
    await this.take(clientId, () => {
      const session = this.broker.sessions.get(clientId)
      if (session?.bridge === this.name) former = this.hold(session)
    })
    return former
  }

  releaseSession(session: Session): void {
    this.broker.sessions.setBridgeRunsHere(session, false)
    this.held.delete(session)
  }

  /** Gives up the bridge permanently, so that another node may run it. */
  release(): void {
    this.released = true
    for (const session of this.held) this.releaseSession(session)
  }

  private known(): Session[] {
    return [...this.broker.sessions.ofBridges].filter(({ bridge }) => bridge === this.name)
  }

  private hold(session: Session): Session {
    for (const old of this.held) if (old.ended) this.releaseSession(old)
    this.broker.sessions.setBridgeRunsHere(session, true)
    this.held.add(session)
    return session
  }

  /** `admit` runs within a turn, while no other node can claim the client id. */
  private async take(clientId: string, admit: () => void): Promise<Ending | undefined> {
    const { cluster, turn } = this.broker
    const { peers } = cluster
    const admitIfWanted = (): void => void (this.released || admit())
    if (peers === undefined) return turn.run(admitIfWanted).then(() => undefined)
    const claiming = { clientId, cleanStart: false, origin: new Origin('bridge', this.name), gone: false }
    return peers.claim(claiming, this.identity, true, admitIfWanted)
  }

  private findOrMake(config: BridgeConfig, former: Session | undefined): Session {
    const { broker, clientId, identity, name } = this
    const { sessions } = broker
    const found = sessions.get(clientId)
    if (found?.bridge === name)
      return this.remember(found, found.remote ?? this.lastSeen?.remote ?? remoteSessionOf(broker, found, config))
    if (found !== undefined) sessions.end(found, 'owner-left')
    let session: Session
    if (former !== undefined && !former.ended) {
      session = this.remember(former, remoteSessionOf(broker, former, config))
      sessions.rename(session, clientId)
    } else {
      const remote = this.lastSeen?.remote ?? newRemoteSession(broker.config, name)
      session = sessions.adopt({ clientId, identity, bridge: name, remote, createdAt: broker.turn.wall })
    }
    broker.events.sessionCreated.emit(session)
    return session
  }

  private remember(session: Session, remote: RemoteSession): Session {
    this.broker.sessions.setRemote(session, remote)
    return session
  }
}
