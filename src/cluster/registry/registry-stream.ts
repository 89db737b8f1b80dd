// Users and bans are shared through the `registry` stream, which has one message for each partition of them.
// The newest version of an entry wins wherever it is found, so any node can refill the stream from its own copy.
import { type Entry, isObsolete, keyOf, partitionOf, supersedes } from '../../auth/registry/entries.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { UserError } from '../../text/user-error.js'
import { HEARTBEAT_MS } from '../membership/membership.js'
import type { Bus } from '../nats/bus.js'
import type { StreamMessage } from '../nats/nats.js'
import { scan } from '../nats/scan.js'
import { coalesced } from '../pacing.js'

const WRITES_AT_ONCE = 16

/** A node's own copy of the users and bans. */
export interface RegistryCopy {
  entries(): Iterable<Entry>
  /** Takes the entry unless the copy has a newer one. Returns the copy's entry if that is the same version. */
  merge(entry: Entry): Entry | undefined
  /** Applies what was merged to the sessions, and stores it. */
  flush(): Promise<void>
}

/** Called with the cluster's entry before it is replaced. It may throw to prevent that. */
export type ReplaceCheck = (old: Entry) => void

const entriesIn = (message: StreamMessage | null): Entry[] => (message ? JSON.parse(message.data.toString()) : [])

/** Adds the entries to the stream, except where it has newer ones. */
export async function publishEntries(
  bus: Bus,
  entries: Iterable<Entry>,
  signal: AbortSignal,
  check?: ReplaceCheck,
): Promise<void> {
  const partitions = new Map<number, Entry[]>()
  for (const entry of entries) {
    const partition = partitionOf(entry)
    if (!partitions.get(partition)?.push(entry)) partitions.set(partition, [entry])
  }
  await inParallel(partitions, WRITES_AT_ONCE, ([partition, changes]) =>
    writePartition(bus, String(partition), changes, signal, check),
  )
  if (partitions.size > 0) bus.announceChange('registry')
}

async function writePartition(
  bus: Bus,
  key: string,
  changes: Entry[],
  signal: AbortSignal,
  check: ReplaceCheck | undefined,
): Promise<void> {
  for (;;) {
    const last = await bus.last('registry', key, signal)
    const byKey = new Map(entriesIn(last).map((entry) => [keyOf(entry), entry]))
    let changed = false
    for (const entry of changes) {
      const old = byKey.get(keyOf(entry))
      const newer = supersedes(entry, old)
      // If neither supersedes the other, this is the same entry, from an attempt that got no answer.
      if (old !== undefined && (newer || supersedes(old, entry))) check?.(old)
      if (newer) byKey.set(keyOf(entry), entry)
      changed ||= newer
    }
    if (!changed) return
    const now = bus.clock.wall()
    const data = Buffer.from(JSON.stringify([...byKey.values()].filter((entry) => !isObsolete(entry, now))))
    if (data.length > bus.partBytes)
      throw new UserError('The users and bans no longer fit in the messages that NATS allows', 'Raise its max_payload.')
    if ((await bus.appendIf('registry', key, data, last?.seq ?? 0, signal)) !== undefined) return
  }
}

/** Keeps a node's copy equal to the stream, and gives the stream whatever only that copy has. */
export class RegistryFollower {
  /** Resolves once the copy has all that the stream had at the call. */
  readonly catchUp = coalesced(() => this.read())
  /** The last message read. Unset until the whole stream has been compared with the copy. */
  private last: Omit<StreamMessage, 'data'> | 'none' | undefined = undefined

  constructor(
    private readonly bus: Bus,
    private readonly copy: RegistryCopy,
    private readonly signal: AbortSignal,
  ) {
    const poll = (): void => void this.catchUp().catch(() => {})
    bus.onChange('registry', signal, poll)
    signal.addEventListener('abort', bus.clock.every(HEARTBEAT_MS, poll))
  }

  /** Resolves once the stream and this node's copy have the entries. */
  async publish(entries: Entry[], signal: AbortSignal, check?: ReplaceCheck): Promise<void> {
    await publishEntries(this.bus, entries, signal, check)
    await this.catchUp()
  }

  private async read(): Promise<void> {
    if (!(await this.readNew())) await this.compareAll()
    // The node's log reports a failure of its disk, and the next flush tries again.
    await this.copy.flush().catch(() => {})
  }

  /** False unless the last message read is still there, or its direct successor is. If not, NATS may have lost data. */
  private async readNew(): Promise<boolean> {
    const { last } = this
    if (last === undefined) return false
    let intact = last === 'none'
    // Until this read ends well, the next one starts over.
    this.last = undefined
    let newest = last
    for await (const { data, ...message } of this.messagesFrom(last === 'none' ? 1 : last.seq)) {
      const sameSubject = last !== 'none' && message.subject === last.subject
      const same = sameSubject && message.seq === last.seq && message.writeId === last.writeId
      intact ||= same || (sameSubject && message.expected === last.seq)
      if (!same) for (const entry of entriesIn({ data, ...message })) this.copy.merge(entry)
      newest = message
    }
    if (intact) this.last = newest
    return intact
  }

  private async compareAll(): Promise<void> {
    const shared = new Set<Entry | undefined>()
    let newest: StreamMessage | 'none' = 'none'
    for await (const message of this.messagesFrom(1)) {
      for (const entry of entriesIn(message)) shared.add(this.copy.merge(entry))
      newest = message
    }
    const missing = [...this.copy.entries()].filter((entry) => !shared.has(entry))
    await publishEntries(this.bus, missing, this.signal)
    this.last = newest
    // Reads its own writes, so that their loss would be noticed.
    if (missing.length > 0) await this.readNew()
  }

  private messagesFrom(seq: number): AsyncGenerator<StreamMessage> {
    return scan(this.bus, 'registry', '*', seq, this.signal)
  }
}
