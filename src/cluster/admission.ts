import type { Identity } from '../auth/access.js'
import { type Broker, TICK_MS } from '../broker/index.js'
import { type Ending, ending } from '../broker/model/endings.js'
import type { ClaimRequest, Peers } from '../broker/ports/cluster.js'
import type { Member } from './member.js'
import type { ClusterClock } from './platform/clock.js'
import type { RetainedReader } from './retained/retained-stream.js'

/** How long a client that needs the store waits for a lease, which an election in NATS can interrupt. */
const LEASE_WAIT_MS = 10_000
/** How long a node without a lease waits for the others before it answers SUBSCRIBE. */
const CUT_OFF_WAIT_MS = 1000
const MOST_UNANSWERED = 16
const CUT_OFF = ending('unavailable', 'this node has lost touch with its cluster, so it cannot keep a session or will')

/** What CONNECT and SUBSCRIBE wait for. A node that is cut off still serves clean sessions, among themselves. */
export class Admission implements Peers {
  /** Whether a client has been let in without a claim, since `confirm`. */
  private unclaimed = false
  private lastBarrier: { round: Promise<number>; done: Promise<void> } | undefined = undefined
  /** Rounds of `caughtUp` that are under way. */
  private unanswered = 0

  constructor(
    private readonly broker: Broker,
    private readonly clock: ClusterClock,
    /** None until the node has joined. */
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

  caughtUp(): Promise<void> {
    const incarnation = this.incarnation()
    if (incarnation === undefined) return Promise.resolve()
    // Each further round would stay in memory until NATS is back.
    if (this.unanswered >= MOST_UNANSWERED && !this.leased)
      return this.clock.sleep(CUT_OFF_WAIT_MS).then(() => (this.leased ? this.caughtUp() : undefined))
    const round = incarnation.member.barrier()
    if (this.lastBarrier?.round !== round) {
      this.unanswered++
      const reached = round.then((seq) => incarnation.reader.reach(seq)).finally(() => this.unanswered--)
      this.lastBarrier = { round, done: this.whileLeased(reached, CUT_OFF_WAIT_MS) }
    }
    return this.lastBarrier.done
  }

  /** Claims the client ids of those who were let in while the node had no lease. Call it while it has one. */
  confirm(): void {
    if (!this.unclaimed) return
    this.unclaimed = false
    // It fails only when the term has ended, and its sessions with it.
    this.incarnation()
      ?.member.claims.confirmAll()
      .catch(() => {})
  }

  private get leased(): boolean {
    return this.broker.cluster.leased
  }

  /** The result, or nothing once the node has been without a lease for that long. */
  private async whileLeased<Result>(promise: Promise<Result>, patience: number): Promise<Result | undefined> {
    const boxed = promise.then((result) => ({ result }))
    for (let without = 0; without <= patience; without = this.leased ? 0 : without + TICK_MS) {
      const settled = await this.clock.within(TICK_MS, boxed)
      if (settled !== undefined) return settled.result
    }
    return undefined
  }
}
