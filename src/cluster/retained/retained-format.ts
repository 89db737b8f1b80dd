import { Message } from '../../broker/model/message.js'
import { readRecord } from '../../broker/model/record.js'
import type { Bus } from '../nats/bus.js'
import type { StreamMessage } from '../nats/nats.js'
import { scan } from '../nats/scan.js'

// The cluster's retained messages are one stream with a subject for each topic.
// A message's first byte says what the rest is.
const DELETED = 0
const WHOLE = 1
/** The id and number of the parts, which were written first. */
const IN_PARTS = 2
const PART = 3

/**
 * This many of the latest deletions stay in the stream and in each node's copy. When a NATS server is killed, it can
 * bring back the message that a removed deletion had replaced.
 */
export const KEPT_DELETIONS = 10_000

/** The stream's entry for one topic. */
export interface RetainedEntry {
  topic: string
  /** Undefined for a deletion. */
  record: Buffer | undefined
  /** On the wall clock: when the message came, or the topic was deleted. */
  time: number
}

export interface StreamEntry extends RetainedEntry {
  seq: number
  partsId: string | undefined
  /** When the message expires, or 0 for a deletion. */
  expiresAt: number
}

/** Encodes a retained message for the stream. If it is too large for one NATS message, this writes its parts. */
export function packRetained(bus: Bus, record: Buffer, signal: AbortSignal): Promise<Buffer> {
  return pack(bus, WHOLE, record, signal)
}

/** `time` is the original time of a deletion that is being restored. */
export function packDeletion(bus: Bus, topic: string, signal: AbortSignal, time?: number): Promise<Buffer> {
  return pack(bus, DELETED, Buffer.from(time === undefined ? topic : `${topic}\0${time}`), signal)
}

async function pack(bus: Bus, kind: number, body: Buffer, signal: AbortSignal): Promise<Buffer> {
  const { partBytes } = bus
  if (body.length <= partBytes) return Buffer.concat([Buffer.of(kind), body])
  const id = bus.clock.uuid()
  let count = 0
  for (let at = 0; at < body.length; at += partBytes) {
    const part = Buffer.concat([Buffer.of(PART), body.subarray(at, at + partBytes)])
    await bus.append('retained', `parts.${id}.${count++}`, part, signal)
  }
  const deleted = kind === DELETED || undefined
  return Buffer.concat([Buffer.of(IN_PARTS), Buffer.from(JSON.stringify({ id, count, deleted }))])
}

export const isDeletion = ({ data }: StreamMessage): boolean =>
  data[0] === DELETED || (data[0] === IN_PARTS && JSON.parse(data.toString('utf8', 1)).deleted === true)
/** Undefined for a deletion, and for a record in parts. */
export const wholeRecord = ({ data }: StreamMessage): Buffer | undefined =>
  data[0] === WHOLE ? data.subarray(1) : undefined

/** A note is JSON about the stream itself. It is stored as a part that no message uses, so old versions skip it. */
export const noteKey = (name: string): string => `parts.${name}.0`
export const packNote = (note: object): Buffer => Buffer.concat([Buffer.of(PART), Buffer.from(JSON.stringify(note))])
export const unpackNote = <Note>({ data }: StreamMessage): Note => JSON.parse(data.toString('utf8', 1))

/** Reads the stream from its start, and at each further call what has been added. */
export class RetainedCursor {
  position = 0
  private fresh = true
  private readonly message = new Message()
  private readonly parts = new Map<string, Buffer[]>()

  constructor(
    private readonly bus: Bus,
    private readonly signal: AbortSignal,
  ) {}

  /** If `visit` returns a promise, reading waits for it. */
  async read(visit: (entry: StreamEntry) => Promise<void> | undefined): Promise<void> {
    const { bus, signal } = this
    const readAll = async (messages: AsyncIterable<StreamMessage>): Promise<void> => {
      for await (const message of messages) {
        const entry = this.decode(message)
        const busy = entry && visit(entry)
        this.position = message.seq
        if (busy !== undefined) await busy
      }
    }
    const { fresh } = this
    this.fresh = false
    if (fresh) await readAll(bus.nats.bulkRead(bus.streamName('retained'), signal))
    await readAll(scan(bus, 'retained', '>', this.position + 1, signal))
  }

  private decode(message: StreamMessage): StreamEntry | undefined {
    const { data, subject } = message
    const body = data.subarray(1)
    if (data[0] === PART) {
      const [id, index] = subject.split('.').slice(-2)
      this.parts.set(id, Object.assign(this.parts.get(id) ?? [], { [index]: body }))
      return undefined
    }
    if (data[0] !== IN_PARTS) return this.entryOf(message, data[0] === DELETED, body, undefined)
    const { id, count, deleted } = JSON.parse(body.toString())
    const parts = this.parts.get(id)?.filter(Boolean)
    this.parts.delete(id)
    // Parts are missing only if a later message has replaced this one, and the cursor will reach that message.
    return parts?.length === count ? this.entryOf(message, deleted, Buffer.concat(parts as Buffer[]), id) : undefined
  }

  private entryOf(
    { seq, time }: StreamMessage,
    deleted: boolean,
    body: Buffer,
    partsId: string | undefined,
  ): StreamEntry {
    if (deleted) {
      const [topic, at = time] = body.toString().split('\0')
      return { topic, record: undefined, time: Number(at), seq, partsId, expiresAt: 0 }
    }
    const { topic, receivedAt, expiresAt } = readRecord(body, 0, this.message)
    return { topic: topic.toString(), record: body, time: receivedAt, seq, partsId, expiresAt }
  }
}
