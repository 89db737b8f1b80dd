import type { Log } from '../broker/log.js'
import { messageOf, UserError } from '../text/user-error.js'
import { windUp } from './estate.js'
import type { Member, Surroundings } from './member.js'
import type { RetainedReader } from './retained-stream.js'
import { BEAT_MS, isRunning, type RosterEntry, SILENCE_MS } from './roster.js'

const TIDY_MS = 10_000

/** Watches the other members, and winds up those that have gone. Every node does; JetStream lets only one win each. */
export class Succession {
  /** By store. */
  private readonly winding = new Map<string, Promise<unknown>>()
  private readonly stopWatching: () => void
  private readonly stopping = new AbortController()
  private tidiedAt: number

  /** `former`: runners that are known to have stopped. */
  constructor(
    private readonly member: Member,
    private readonly surroundings: Surroundings,
    private readonly reader: RetainedReader,
    private readonly former: string[],
    private readonly log: Log,
  ) {
    this.tidiedAt = member.bus.clock.monotonic()
    this.stopWatching = surroundings.roster.refreshed.on(() => this.look())
  }

  /** Takes a node over now, without waiting for its silence. */
  async force(name: string): Promise<void> {
    const { roster } = this.surroundings
    await roster.refresh()
    const entries = [...roster.entries.values()].filter(({ record }) => record.name === name || record.store === name)
    if (entries.length === 0) throw new UserError(`The cluster has no node ${name}`, 'See `hubctl cluster status`.')
    const others = entries.filter(({ record }) => record.store !== this.member.store)
    if (others.length === 0) throw new UserError(`${name} is the node that was asked`, 'Stop it, or ask another node.')
    if (others.length > 1)
      throw new UserError(`${others.length} nodes are named ${name}`, 'Give the id from `hubctl cluster status`.')
    const { store } = others[0].record
    // It loses the race to a heartbeat at most now and then.
    for (
      let entry = roster.entries.get(store);
      entry && entry.record.executor === undefined;
      entry = roster.entries.get(store)
    ) {
      await new Promise<void>((taken) => this.begin(entry, 'an operator forced it to leave', taken).finally(taken))
      await roster.refresh()
    }
  }

  /** Leaves what it was winding up to other nodes. */
  async stop(): Promise<void> {
    this.stopWatching()
    this.stopping.abort()
    await Promise.allSettled(this.winding.values())
  }

  private look(): void {
    const { roster } = this.surroundings
    const entries = [...roster.entries.values()]
    for (const entry of entries) {
      const { store, runner, vacant } = entry.record
      if (store === this.member.store || this.member.broker.stopping) continue
      if (vacant || this.former.includes(runner)) void this.begin(entry, 'it stopped')
      else if (roster.silence(entry) > SILENCE_MS) void this.begin(entry, `it was silent for ${SILENCE_MS / 1000} s`)
    }
    this.reader.poll()
    const now = this.member.bus.clock.monotonic()
    if (now - this.tidiedAt < TIDY_MS) return
    this.tidiedAt = now
    void this.reader.tidy(entries.every(({ record }) => !isRunning(record) || record.store >= this.member.store))
  }

  private begin(entry: RosterEntry, why: string, taken?: () => void): Promise<unknown> {
    const { store, name: node } = entry.record
    const started = (): void => {
      this.log.warn({ node, why }, 'taking over a node')
      taken?.()
    }
    const wound =
      this.winding.get(store) ??
      windUp(entry, this.member, this.surroundings, this.stopping.signal, started)
        .then((won) => won && this.log.info({ node }, 'took over all that the node held'))
        .catch((error: unknown) => {
          if (this.stopping.signal.aborted || this.member.signal.aborted) return undefined
          this.log.error({ node, why: messageOf(error) }, 'could not take over a node')
          return this.member.bus.clock.sleep(BEAT_MS)
        })
        .finally(() => this.winding.delete(store))
    this.winding.set(store, wound)
    return wound
  }
}
