import { TABLES, type Write } from '../broker/store.js'
import type { Bus } from './bus.js'
import { scan } from './scan.js'

// docs/cluster.md gives the layout.
const FORMAT = 1
const FIRST = 1
const LAST = 2
const WRITE_HEADER = 13
const DELETED = -1
/** Reading a message back takes as long as reading this many bytes. */
const MESSAGE_COST = 4096

/** Another node has taken the store over. */
export class Fenced extends Error {
  constructor() {
    super('another node has taken this node’s place')
  }
}

/**
 * One node's commits, in JetStream. Each message names the one before it,
 * so once another node has added one, the old writer can add no more.
 */
export class StoreLog {
  /** What a takeover would have to read, in bytes. */
  size = 0
  lastSeq = 0

  constructor(
    private readonly bus: Bus,
    private readonly storeId: string,
    private readonly signal: AbortSignal,
  ) {}

  /** A commit counts only once its last part is there. */
  async append(writes: Write[]): Promise<void> {
    const bytes = encode(writes)
    const { partBytes } = this.bus
    for (let at = 0; at === 0 || at < bytes.length; at += partBytes) {
      const flags = (at === 0 ? FIRST : 0) | (at + partBytes >= bytes.length ? LAST : 0)
      const part = Buffer.concat([Buffer.of(FORMAT, flags), bytes.subarray(at, at + partBytes)])
      const seq = await this.bus.appendIf('stores', this.storeId, part, this.lastSeq, this.signal)
      if (seq === undefined) throw new Fenced()
      this.lastSeq = seq
      this.size += part.length + MESSAGE_COST
    }
  }

  /** Shuts the last writer out, and then applies all that it committed. */
  async takeOver(apply: (writes: Write[]) => Promise<void>): Promise<void> {
    this.lastSeq = await this.bus.append('stores', this.storeId, Buffer.of(FORMAT, FIRST | LAST), this.signal)
    let parts: Buffer[] = []
    for (let seq = 0; seq < this.lastSeq; ) {
      for await (const message of scan(this.bus, 'stores', this.storeId, seq + 1, this.signal)) {
        const { data } = message
        if (data[0] !== FORMAT) throw new Error(`its store has format ${data[0]}, which needs a newer hubctl`)
        parts = data[1] & FIRST ? [] : parts
        parts.push(data.subarray(2))
        this.size += data.length + MESSAGE_COST
        if (data[1] & LAST) await apply(decode(Buffer.concat(parts)))
        seq = message.seq
      }
    }
  }

  /** Forgets all up to a sequence number, once every row has been written again after it. */
  async trim(seq: number, bytes: number): Promise<void> {
    await this.bus.purge('stores', this.storeId, this.signal, Math.min(seq + 1, this.lastSeq))
    this.size -= bytes
  }

  async erase(): Promise<void> {
    await this.bus.purge('stores', this.storeId, this.signal)
  }
}

function encode(writes: Write[]): Buffer {
  const bytes = Buffer.allocUnsafe(writes.reduce((sum, { value }) => sum + WRITE_HEADER + (value?.length ?? 0), 0))
  let at = 0
  for (const { table, key, value } of writes) {
    at = bytes.writeUInt8(TABLES.indexOf(table), at)
    at = bytes.writeDoubleLE(key, at)
    at = bytes.writeInt32LE(value?.length ?? DELETED, at)
    at += value?.copy(bytes, at) ?? 0
  }
  return bytes
}

function decode(bytes: Buffer): Write[] {
  const writes: Write[] = []
  for (let at = 0; at < bytes.length; ) {
    const length = bytes.readInt32LE(at + 9)
    const end = at + WRITE_HEADER + Math.max(0, length)
    const value = length === DELETED ? undefined : bytes.subarray(at + WRITE_HEADER, end)
    writes.push({ table: TABLES[bytes[at]], key: bytes.readDoubleLE(at + 1), value })
    at = end
  }
  return writes
}
