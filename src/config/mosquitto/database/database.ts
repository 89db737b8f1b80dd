import { UserError } from '../../../text/user-error.js'
import { BadChunk, readChunk } from './chunks.js'
import {
  type Chunk,
  NEVER,
  type StoredClient,
  type StoredDelivery,
  type StoredMessage,
  type StoredSubscription,
} from './records.js'

const MAGIC = Buffer.from('\x00\xb5\x00mosquitto db', 'latin1')
/** After the magic come a checksum that is always 0, and the format. */
const HEADER_BYTES = MAGIC.length + 8
const MAX_FAULTS = 20

export type OwedMessage = StoredDelivery & { message: StoredMessage & { key: string } }

export interface StoredSession extends StoredClient {
  /** `unknown`: the format has no user names. `doubtful`: the client has this name or none. */
  owner: 'known' | 'doubtful' | 'unknown'
  subscriptions: StoredSubscription[]
  deliveries: OwedMessage[]
}

export interface Database {
  sessions: StoredSession[]
  retained: StoredMessage[]
  /** The first few parts that could not be read, and how many there are. */
  faults: string[]
  faultCount: number
}

/** Reads formats 2 to 6, which is Mosquitto up to 2.1. A damaged record costs only itself, and is listed in `faults`. */
export function readDatabase(bytes: Buffer): Database {
  const builder = new Builder()
  // Mosquitto takes an empty file for an empty database.
  if (bytes.length === 0) return builder.finish()
  if (bytes.length < HEADER_BYTES || !bytes.subarray(0, MAGIC.length).equals(MAGIC))
    throw new UserError('it is not a database that Mosquitto wrote')
  const version = bytes.readUInt32BE(HEADER_BYTES - 4)
  if (version < 2 || version > 6) throw new UserError(`it has format ${version}, and hubctl reads 2 to 6`)
  const typeBytes = version >= 5 ? 4 : 2
  for (let at = HEADER_BYTES, end = at; at < bytes.length; at = end) {
    const start = at + typeBytes + 4
    end = start > bytes.length ? start : start + bytes.readUInt32BE(start - 4)
    if (end > bytes.length) {
      builder.fault(`the file ends inside the record at byte ${at}`)
      break
    }
    try {
      const chunk = readChunk(bytes.readUIntBE(at, typeBytes), bytes.subarray(start, end), version)
      if (chunk) builder.add(chunk, version >= 6)
    } catch (error) {
      if (!(error instanceof BadChunk)) throw error
      builder.fault(`the record at byte ${at} is unusable: ${error.message}`)
    }
  }
  return builder.finish()
}

/** Joins chunks up. Messages come first in the file, and a reference to a missing one is to one that had expired. */
class Builder {
  private readonly messages = new Map<string, OwedMessage['message']>()
  private readonly sessions = new Map<string, StoredSession>()
  private readonly retained = new Map<string, StoredMessage>()
  private readonly faults: string[] = []
  private faultCount = 0
  private staleName: string | undefined

  fault(why: string): void {
    if (++this.faultCount <= MAX_FAULTS) this.faults.push(why)
  }

  add(chunk: Chunk, hasNames: boolean): void {
    if (chunk.type === 'message') this.messages.set(chunk.key, Object.assign(chunk.message, { key: chunk.key }))
    else if (chunk.type === 'subscription') this.session(chunk.clientId).subscriptions.push(chunk.subscription)
    else if (chunk.type === 'client') {
      // The second nameless client in a row gets the stale name at its true length, which looks like a real one.
      const doubtful = this.staleName !== undefined && this.staleName === chunk.client.username
      this.staleName = chunk.staleName
      const owner = !hasNames ? 'unknown' : doubtful ? 'doubtful' : 'known'
      Object.assign(this.session(chunk.client.clientId), chunk.client, { owner })
    } else {
      const message = this.messages.get(chunk.key)
      if (message && chunk.type === 'retained') this.retained.set(message.topic, message)
      if (!message || chunk.type !== 'delivery') return
      // There may be a million of these, and a spread would make each several times larger.
      const { state, packetId, qos, retain, identifier } = chunk.delivery
      this.session(chunk.clientId).deliveries.push({ state, packetId, qos, retain, identifier, message })
    }
  }

  finish(): Database {
    const { faults, faultCount } = this
    return { sessions: [...this.sessions.values()], retained: [...this.retained.values()], faults, faultCount }
  }

  private session(clientId: string): StoredSession {
    let session = this.sessions.get(clientId)
    session ??= { clientId, port: 0, expiryInterval: NEVER, owner: 'unknown', subscriptions: [], deliveries: [] }
    this.sessions.set(clientId, session)
    return session
  }
}
