import type { Identity } from '../auth/access.js'
import type { Broker, Session } from '../broker/index.js'
import type { Ending } from '../broker/model/endings.js'
import { Origin } from '../broker/model/origin.js'
import type { RemoteSession } from '../broker/model/saved-session.js'
import type { BridgeConfig } from '../config/config.js'
import { UserError } from '../text/user-error.js'
import { newRemoteSession, remoteSessionOf } from './remote-session.js'
import { CUT_OFF, holdsLease, sessionIdOf } from './session.js'

/**
 * Gets a bridge its session. In a cluster, the node that has the session runs the bridge, and gives it to no other while
 * its config has the bridge. So the claim on the session's client id decides, and a takeover moves the bridge too.
 *
 * A former session is one of the same bridge under `$bridge/NAME@NODE`: that of a broker that has joined the cluster, or
 * one from when each node ran its own bridges.
 */
export class Ownership {
  private readonly clientId: string
  private readonly identity: Identity
  private readonly held = new Set<Session>()
  private last: Session | undefined = undefined
  /** The session or its mirror. A new session keeps its id at the other broker, after a deletion or a loss in NATS. */
  private lastSeen: Session | undefined = undefined
  private released = false

  constructor(
    private readonly broker: Broker,
    private readonly name: string,
  ) {
    this.clientId = sessionIdOf(name)
    this.identity = { kind: 'trusted', username: `bridge:${name}` }
  }

  /** None unless this node runs the bridge. */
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

  /** Nothing if another node runs the bridge. Throws if that cannot be known. */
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
    if (former !== undefined && former !== this.session) this.letGo(former)
    // Taking a client id that has no session gives up the claim on it.
    else if (formerId !== undefined) await this.take(formerId, () => {})
    if (refusal !== undefined && refusal.code !== 'unavailable')
      throw new UserError(`its session is refused: ${refusal.why}`)
    return this.session
  }

  /** Nothing if it is gone, or in use on another node. */
  async takeFormer(clientId: string): Promise<Session | undefined> {
    let former: Session | undefined
    await this.take(clientId, () => {
      const session = this.broker.sessions.get(clientId)
      if (session?.bridge === this.name) former = this.hold(session)
    })
    return former
  }

  letGo(session: Session): void {
    session.bridgeRunsHere = false
    this.held.delete(session)
  }

  /** For good: another node may run the bridge from now on. */
  release(): void {
    this.released = true
    for (const session of this.held) this.letGo(session)
  }

  private known(): Session[] {
    return [...this.broker.sessions.ofBridges].filter(({ bridge }) => bridge === this.name)
  }

  private hold(session: Session): Session {
    for (const old of this.held) if (old.ended) this.letGo(old)
    session.bridgeRunsHere = true
    this.held.add(session)
    return session
  }

  /** `admit` runs within a turn, while no other node can ask for the client id. */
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
