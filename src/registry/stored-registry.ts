import { type Entry, isObsolete, supersedes } from '../auth/registry/entries.js'
import type { Registry, RegistryRow } from '../auth/registry/registry.js'
import type { Broker, Session } from '../broker/index.js'
import type { Log } from '../broker/ports/log.js'
import type { Store } from '../broker/ports/store.js'
import type { Config } from '../config/config.js'
import { Serial } from '../pacing/serial.js'
import { Slices } from '../pacing/slices.js'
import { andMore } from '../text/phrases.js'
import { messageOf, UserError } from '../text/user-error.js'
import { loadEntries } from './stored-entries.js'

const ROWS_PER_COMMIT = 2000
const PRUNE_MS = 3_600_000

export interface RegistryHost {
  readonly broker: Broker
  readonly log: Log
  /** The data folder's own store. A node of a cluster keeps its copy of the users and bans there too. */
  readonly store: Store
}

/** Keeps the users and bans in the data folder, and applies their changes to the sessions. */
export class StoredRegistry {
  /** Operations check and make their changes one at a time. */
  readonly changes = new Serial()
  private readonly flushes = new Serial()
  /** Each row is to be written if it maps to true, and otherwise deleted. */
  private readonly unsaved = new Map<RegistryRow, boolean>()
  private changedUsers = new Set<string>()
  private bansChanged = false
  private failure: string | undefined
  private pruning: NodeJS.Timeout | undefined

  constructor(
    private readonly host: RegistryHost,
    readonly registry: Registry,
  ) {}

  /** Call before the sessions are restored, which need their users' permits. */
  async start(): Promise<void> {
    const { broker, store, log } = this.host
    await loadEntries(this.registry, store)
    broker.memory.registry.bytes = this.registry.bytes
    this.refuseClashes(broker.config)
    const unknown = await this.findUnknownRole(broker.config)
    if (unknown !== undefined) log.error({ why: unknown }, 'some users have no permits')
    this.pruning = setInterval(() => void this.prune().catch(() => {}), PRUNE_MS).unref()
  }

  /** Throws if the config does not go with the users. */
  async check(config: Config): Promise<void> {
    this.refuseClashes(config)
    const unknown = await this.findUnknownRole(config)
    if (unknown !== undefined)
      throw new UserError(unknown, 'Keep the role, or first give its users another with `hubctl users set-role`.')
  }

  async stop(): Promise<void> {
    clearInterval(this.pruning)
    await this.flushes.idle()
  }

  entries(): Iterable<Entry> {
    return this.registry.entries()
  }

  /** Logins see the entry at once. Returns the registry's own entry, unless that is newer. */
  merge(entry: Entry): Entry | undefined {
    if (isObsolete(entry, this.host.broker.turn.wall)) return undefined
    const row = this.registry.merge(entry)
    if (row === undefined) {
      const own = this.registry.find(entry) as Entry
      return supersedes(own, entry) ? undefined : own
    }
    this.host.broker.memory.registry.bytes = this.registry.bytes
    this.unsaved.set(row, true)
    if (entry.kind === 'user') this.changedUsers.add(entry.name)
    else this.bansChanged = true
    return entry
  }

  /** Resolves once what was merged holds for every session, and is on disk. */
  flush(): Promise<void> {
    return this.flushes.run(async () => {
      await this.reviewSessions()
      try {
        while (this.unsaved.size > 0) await this.saveSome()
        this.failure = undefined
      } catch (error) {
        if (this.failure !== messageOf(error))
          this.host.log.error({ why: messageOf(error) }, 'a change to the users or bans is not stored yet')
        this.failure = messageOf(error)
        throw error
      }
    })
  }

  /** Forgets the bans that ended long ago. */
  async prune(): Promise<void> {
    const { broker } = this.host
    await new Slices().each(this.registry.bans(), (ban) => {
      const row = isObsolete(ban, broker.turn.wall) ? this.registry.forget(ban) : undefined
      if (row !== undefined) this.unsaved.set(row, false)
    })
    broker.memory.registry.bytes = this.registry.bytes
    await this.flush()
  }

  private async reviewSessions(): Promise<void> {
    const { changedUsers, bansChanged } = this
    if (changedUsers.size === 0 && !bansChanged) return
    this.changedUsers = new Set()
    this.bansChanged = false
    const { broker } = this.host
    // The first user ends open access.
    const userChanged = ({ identity }: Session): boolean =>
      changedUsers.has(identity.principal ?? identity.username ?? '') ||
      (identity.kind === 'open' && changedUsers.size > 0)
    await broker.reviewAccess((session) => userChanged(session) || (bansChanged && session.connection !== undefined))
  }

  private async saveSome(): Promise<void> {
    const { broker, store } = this.host
    const batch: [RegistryRow, boolean][] = []
    for (const change of this.unsaved) if (batch.push(change) === ROWS_PER_COMMIT) break
    for (const [row] of batch) this.unsaved.delete(row)
    // A lone broker's journal writes to this store, and retries by itself. A node's journal writes to NATS.
    if (broker.config.cluster === undefined) {
      for (const [row, kept] of batch) {
        if (kept) broker.journal.put(row.table, row.key, row)
        else broker.journal.remove(row.table, row.key)
      }
      return broker.saved()
    }
    const writes = batch.map(([row, kept]) => ({
      table: row.table,
      key: row.key,
      value: kept ? row.encode() : undefined,
    }))
    await store.commit(writes).catch((error: unknown) => {
      for (const [row, kept] of batch) if (!this.unsaved.has(row)) this.unsaved.set(row, kept)
      throw error
    })
  }

  private refuseClashes({ principals }: Config): void {
    const names = principals.map(({ username }) => username).filter((name) => this.registry.user(name))
    if (names.length === 0) return
    throw new UserError(
      `The config has a principal with the name of a user that \`hubctl users\` added: ${andMore(names.slice(0, 3), names.length)}`,
      'Take it out of the config. To keep the principal instead, then run `hubctl users remove` and put it back.',
    )
  }

  private async findUnknownRole({ roles }: Config): Promise<string | undefined> {
    let found: string | undefined
    await new Slices().each(this.registry.users(), ({ name, role }) => {
      if (role !== undefined && !Object.hasOwn(roles, role))
        found ??= `The config has no role ${role}, which the user ${name} has`
    })
    return found
  }
}
