import type { Identity } from '../auth/access.js'
import { type Broker, TICK_MS } from '../broker/index.js'
import { type Ending, ending } from '../broker/model/endings.js'
import type { ClaimRequest, Peers } from '../broker/ports/cluster.js'
import type { Member } from './member.js'
import type { ClusterClock } from './platform/clock.js'
import type { RetainedReader } from './retained/retained-stream.js'

/** How long a client that needs the store waits for a lease. A leader election in NATS can interrupt the lease. */
const LEASE_WAIT_MS = 10_000
/** How long a node without a lease waits for the others before it answers a clean session's SUBSCRIBE. */
const CUT_OFF_WAIT_MS = 1000
const MAX_UNANSWERED = 16
const CUT_OFF = ending('unavailable', 'this node has lost touch with its cluster, so it cannot keep a session or will')

/** Makes CONNECT and SUBSCRIBE wait for the other nodes. A cut-off node still serves clean sessions locally. */
export class Admission implements Peers {
  /** Whether a client has been admitted without a claim since the last `confirm`. */
  private unclaimed = false
  private lastBarrier: { round: Promise<number>; reached: Promise<void>; orCutOff: Promise<void> } | undefined =
    undefined
  /** Rounds of `caughtUp` that are under way. */
  private unanswered = 0

  constructor(
    private readonly broker: Broker,
    private readonly clock: ClusterClock,
    /** Returns undefined until the node has joined. */
    private readonly incarnation: () => { member: Member; reader: RetainedReader } | undefined,
  ) {}

  async claim(
    connection: ClaimRequest,
    identity: Identity,
    wantsStore: boolean,
    admit: () => void,
  ): Promise<Ending | undefined> {
    const { broker, clock } = this
    const { clientId = '', cleanStart, origin } = connection
    const needsStore = (): boolean => wantsStore || !cleanStart || broker.sessions.get(clientId)?.stored === true
    for (const deadline = clock.monotonic() + LEASE_WAIT_MS; needsStore() && !this.leased; await clock.sleep(TICK_MS)) {
      if (clock.monotonic() > deadline || connection.gone) return CUT_OFF
    }
    const member = this.leased ? this.incarnation()?.member : undefined
    let answered = false
    const admitOnce = (): void => {
      if (!answered && (this.leased || !needsStore())) {
        answered = true
        admit()
      }
    }
    const claimant = { identity, cleanStart, from: `${origin.address ?? 'a bridge'} on node ${broker.config.name}` }
    const taken = member?.handoverTarget.take(clientId, claimant, admitOnce).catch(() => CUT_OFF)
    const refusal = taken && (await this.whileLeased(taken, needsStore() ? LEASE_WAIT_MS : 0))
    if (refusal === undefined && !answered && !needsStore()) {
      await broker.turn.run(admitOnce)
      this.unclaimed = true
    }
    const admitted = answered
    answered = true
    return admitted ? undefined : (refusal ?? CUT_OFF)
  }

  caughtUp(stored = false): Promise<void> {
    const incarnation = this.incarnation()
    if (incarnation === undefined) return Promise.resolve()
    // Each further round would stay in memory until NATS is back.
    if (this.unanswered >= MAX_UNANSWERED && !this.leased)
      return this.clock.sleep(CUT_OFF_WAIT_MS).then(() => (this.leased || stored ? this.caughtUp(stored) : undefined))
    // If NATS loses the session's store while its node is down, only the other nodes' copies tell what to keep for it.
    const round = incarnation.member.barrier(stored)
    if (this.lastBarrier?.round !== round) {
      this.unanswered++
      const reached = round.then((seq) => incarnation.reader.reach(seq)).finally(() => this.unanswered--)
      this.lastBarrier = { round, reached, orCutOff: this.whileLeased(reached, CUT_OFF_WAIT_MS) }
    }
    return stored ? this.lastBarrier.reached : this.lastBarrier.orCutOff
  }

  /** Claims the ids of the clients that were admitted while the node had no lease. Call it only with a lease. */
  confirm(): void {
    if (!this.unclaimed) return
    this.unclaimed = false
    // This fails only if the node has left the cluster, which also ends these sessions.
    this.incarnation()
      ?.member.claims.confirmAll()
      .catch(() => {})
  }

  private get leased(): boolean {
    return this.broker.cluster.leased
  }

  /** The promise's result, or undefined once the node has had no lease for `timeoutMs`. */
  private async whileLeased<Result>(promise: Promise<Result>, timeoutMs: number): Promise<Result | undefined> {
    const boxed = promise.then((result) => ({ result }))
    for (let unleasedMs = 0; unleasedMs <= timeoutMs; unleasedMs = this.leased ? 0 : unleasedMs + TICK_MS) {
      const settled = await this.clock.within(TICK_MS, boxed)
      if (settled !== undefined) return settled.result
    }
    return undefined
  }
}
