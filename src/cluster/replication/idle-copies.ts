import type { SavedSession } from '../../broker/model/saved-session.js'
import type { SavedSubscription, SubscriptionOptions } from '../../broker/model/subscription-options.js'
import type { Log } from '../../broker/ports/log.js'
import type { Store } from '../../broker/ports/store.js'
import { messageOf } from '../../text/user-error.js'
import type { LocalCopies } from '../platform/local-copies.js'
import { NODE_STATE } from './node-state.js'
import { type IdleCopy, readLabel } from './store-copy.js'

export interface SavedSubscriber {
  session: SavedSession
  subscriptions: SubscriptionOptions[]
}

/** Local copies of the stores that this node used to run. Each is kept until its store's takeover has finished. */
export class IdleCopies {
  /** Runners that are known to have stopped. */
  readonly stopped = new Set<string>()
  private readonly byFolder = new Map<string, IdleCopy>()

  constructor(
    private readonly copies: LocalCopies,
    private readonly log: Log,
  ) {}

  /** Call at start-up, before any copy is in use. */
  async load(): Promise<void> {
    for (const folder of await this.copies.list()) if (folder !== NODE_STATE) await this.add(folder)
  }

  get all(): IdleCopy[] {
    return [...this.byFolder.values()]
  }

  /** The store's copy with the most commits. */
  of(store: string): IdleCopy | undefined {
    return this.all.filter((copy) => copy.store === store).sort((one, other) => other.commits - one.commits)[0]
  }

  /** Adds a copy that has been closed. An unreadable copy is left on disk, and not used. */
  async add(folder: string): Promise<void> {
    this.stopped.add(folder)
    try {
      const label = await this.reading(folder, readLabel)
      // Format 1 named a node's own copy after its store.
      const unlabelled = { store: folder, runner: folder, name: '', generation: 0, commits: 0, confirmed: 0, seq: 0 }
      this.byFolder.set(folder, { ...(label ?? unlabelled), folder })
      this.stopped.add(label?.runner ?? folder)
    } catch (error) {
      this.log.error({ copy: folder, why: messageOf(error) }, 'cannot read a local copy of a store')
    }
  }

  /** Marks the copy as in use, until it is added again. */
  take({ folder }: IdleCopy): void {
    this.byFolder.delete(folder)
  }

  async remove(copy: IdleCopy): Promise<void> {
    if (this.byFolder.get(copy.folder) !== copy) return
    this.take(copy)
    await this.copies.remove(copy.folder)
  }

  /** The copies' sessions and mirrors that have cluster-wide subscriptions, newest copy first. */
  async subscribers(): Promise<SavedSubscriber[]> {
    const latestFirst = this.all.sort((one, other) => other.generation - one.generation || other.seq - one.seq)
    return (await Promise.all(latestFirst.map((copy) => this.subscribersOf(copy)))).flat()
  }

  private subscribersOf({ folder }: IdleCopy): Promise<SavedSubscriber[]> {
    return this.reading(folder, async (store) => {
      const byKey = new Map<number, SavedSubscriber>()
      for await (const rows of store.read('sessions'))
        for (const { key, value } of rows) byKey.set(key, { session: JSON.parse(value.toString()), subscriptions: [] })
      for await (const rows of store.read('subscriptions')) {
        for (const { value } of rows) {
          const { session, replaying: _, ...options }: SavedSubscription = JSON.parse(value.toString())
          if (!options.requested.startsWith('$local/')) byKey.get(session)?.subscriptions.push(options)
        }
      }
      return [...byKey.values()].filter(({ session, subscriptions }) => session.passport && subscriptions.length > 0)
    })
  }

  private async reading<Result>(folder: string, read: (store: Store) => Promise<Result>): Promise<Result> {
    const store = await this.copies.open(folder)
    return read(store).finally(() => store.close())
  }
}
