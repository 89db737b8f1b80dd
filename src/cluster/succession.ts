import type { Log } from '../broker/ports/log.js'
import { messageOf, UserError } from '../text/user-error.js'
import { type Disk, windUp } from './estate.js'
import { noteLoss } from './loss-watch.js'
import type { Member, Surroundings } from './member.js'
import type { RetainedReader } from './retained-stream.js'
import { BEAT_MS, isRunning, isSuspect, type RosterEntry, SILENCE_MS } from './roster.js'
import { Seat } from './seat.js'
import { IncompleteLog } from './store-log.js'
import type { Source } from './takeover-source.js'

const TIDY_MS = 10_000

const isTakenOver = ({ record }: RosterEntry): boolean => record.executor !== undefined

/** Watches the other members, and winds up those that have gone. Every node does; JetStream lets only one win each. */
export class Succession {
  /** By store. */
  private readonly winding = new Map<string, Promise<unknown>>()
  private readonly stopWatching: () => void
  private readonly stopping = new AbortController()
  private tidiedAt: number

  constructor(
    private readonly member: Member,
    private readonly surroundings: Surroundings,
    private readonly reader: RetainedReader,
    private readonly disk: Disk,
    private readonly log: Log,
  ) {
    this.tidiedAt = member.bus.clock.monotonic()
    this.stopWatching = surroundings.roster.refreshed.on(() => this.look())
  }

  /** Takes a node over now, without waiting for its silence, or for its copy if NATS has lost its log. */
  async force(name: string): Promise<void> {
    const { roster, generation } = this.surroundings
    await roster.refresh()
    const entries = [...roster.entries.values()].filter(({ record }) => record.name === name || record.store === name)
    if (entries.length === 0) throw new UserError(`The cluster has no node ${name}`, 'See `hubctl cluster status`.')
    const others = entries.filter(({ record }) => record.store !== this.member.store)
    if (others.length === 0) throw new UserError(`${name} is the node that was asked`, 'Stop it, or ask another node.')
    const missing = others.filter(({ record }) => record.awaited)
    if (missing.length === 0 && others.length > 1)
      throw new UserError(`${others.length} nodes are named ${name}`, 'Give the id from `hubctl cluster status`.')
    for (const { store } of (missing.length > 0 ? missing : others).map(({ record }) => record)) {
      // It loses the race to a heartbeat at most now and then.
      for (let entry = roster.entries.get(store); entry && !isTakenOver(entry); entry = roster.entries.get(store)) {
        const source = isSuspect(entry.record, generation.id) ? 'whatever is left' : 'best'
        await new Promise<void>((taken) =>
          this.begin(entry, source, 'an operator forced it to leave', taken).finally(taken),
        )
        await roster.refresh()
      }
    }
  }

  /** Leaves what it was winding up to other nodes. */
  async stop(): Promise<void> {
    this.stopWatching()
    this.stopping.abort()
    await Promise.allSettled(this.winding.values())
  }

  private look(): void {
    const { roster, generation } = this.surroundings
    const entries = [...roster.entries.values()]
    const suspects = roster.suspects(generation.id)
    for (const entry of entries) {
      const { store, runner, vacant, generation: its = 0 } = entry.record
      if (store === this.member.store || this.member.broker.stopping || its > generation.id) continue
      if (suspects.includes(entry)) this.lookAtSuspect(entry, suspects)
      else if (vacant || this.disk.idle.stopped.has(runner)) void this.begin(entry, 'best', 'it stopped')
      else if (roster.silence(entry) > SILENCE_MS)
        void this.begin(entry, 'best', `it was silent for ${SILENCE_MS / 1000} s`)
    }
    this.reader.poll()
    const now = this.member.bus.clock.monotonic()
    // A node that is away may put back a retained message that only a deletion in the stream shows to be old.
    if (now - this.tidiedAt < TIDY_MS || suspects.length > 0) return
    this.tidiedAt = now
    const removes = entries.every(({ record }) => !isRunning(record) || record.store >= this.member.store)
    this.reader.tidy(removes).catch(() => {})
  }

  private lookAtSuspect(entry: RosterEntry, suspects: RosterEntry[]): void {
    const { bus, roster, generation } = this.surroundings
    const { idle, state } = this.disk
    const { record, revision } = entry
    const { store, offered, awaited, wanted } = record
    // A node that has not been heard since the loss may have taken this store over, and so have its sessions' later state.
    const allHeard = suspects.every(({ record }) => record.offered !== undefined || record.generation === generation.id)
    if (state.history.ended[store] >= (offered ?? 0)) void this.begin(entry, 'best', 'it had been taken over before')
    else if (offered !== undefined && (idle.of(store)?.confirmed ?? -1) >= offered && (allHeard || wanted))
      void this.begin(entry, 'copy', 'NATS has lost its log, and this node has a copy')
    else {
      this.disk.tombstones.cover(store, offered ?? 0).catch(() => {})
      if (awaited || roster.silence(entry) <= SILENCE_MS) return
      const waiting = { ...record, awaited: true, vacant: true, executor: undefined } as const
      Seat.take(bus, waiting, revision, this.member.signal).catch(() => {})
    }
  }

  private begin(entry: RosterEntry, source: Source, why: string, taken?: () => void): Promise<unknown> {
    const { store, name: node } = entry.record
    const started = (): void => {
      this.log.warn({ node, why }, 'taking over a node')
      taken?.()
    }
    const wound =
      this.winding.get(store) ??
      windUp(entry, source, this.member, this.surroundings, this.disk, this.stopping.signal, started)
        .then((won) => won && this.log.info({ node }, 'took over all that the node held'))
        .catch((error: unknown) => {
          if (this.stopping.signal.aborted || this.member.signal.aborted) return undefined
          this.log.error({ node, why: messageOf(error) }, 'could not take over a node')
          if (error instanceof IncompleteLog)
            void noteLoss(this.member.broker, `NATS lost a part of the log of node ${node}`)
          return this.member.bus.clock.sleep(BEAT_MS)
        })
        .finally(() => this.winding.delete(store))
    this.winding.set(store, wound)
    return wound
  }
}
