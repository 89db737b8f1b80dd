import type { ApiClient } from '../../api/client/client.js'
import { linesOf, nameOfFile, parseLine } from '../../client/json-lines.js'
import type { RetainedReader } from '../../client/retained-reader.js'
import { describeContent, encodedForExport } from '../../observe/trace/content.js'
import { isoTime } from '../../text/phrases.js'
import { UserError } from '../../text/user-error.js'
import { withProgress } from '../command/progress.js'
import { plural } from '../layout/format.js'

/** The size of one request: small enough for the broker to parse between messages. */
const BATCH_MESSAGES = 1000
const BATCH_BYTES = 256 * 1024
const NOT_RETAINED = Symbol('not retained')

/** A message to import, or text that says what is wrong with it. `place` is its file and line, or its topic. */
interface Entry {
  place: string
  message: object | string | typeof NOT_RETAINED
  bytes: number
}

export interface ImportCounts {
  imported: number
  expired: number
  /** Lines of `sub --json` that were live messages, or the other broker's own. */
  skipped: number
}

/** The lines of `retained export` or of `sub --json`. */
export async function* entriesOfFile(file: string): AsyncGenerator<Entry> {
  let line = 0
  for await (const bytes of linesOf(file)) {
    const parsed = parseLine(bytes, 'retained export')
    line++
    if (parsed === undefined) continue
    const message =
      typeof parsed === 'object' && 'type' in parsed && parsed.type === 'message' ? fromSub(parsed) : parsed
    yield { place: `${nameOfFile(file)}:${line}`, message, bytes: bytes.length }
  }
}

function fromSub(line: Record<string, unknown>): Entry['message'] {
  if ('outcome' in line) return 'this is a line of `trace`, which does not say what is retained now'
  const { type, format, compression, decoded, decodeError, ...message } = line
  if (message.retain === false || /^\$SYS(\/|$)/.test(String(message.topic))) return NOT_RETAINED
  const interval = (message.properties as { messageExpiryInterval?: number } | undefined)?.messageExpiryInterval
  const expiry = new Date(Date.parse(String(message.time)) + 1000 * Number(interval)).getTime()
  return Number.isNaN(expiry) ? message : { ...message, expiresAt: isoTime(expiry) }
}

export async function* entriesOfBroker(reader: RetainedReader, topics: string[]): AsyncGenerator<Entry> {
  for await (const fetched of reader.fetch(topics)) {
    const message = encodedForExport({ topic: fetched.topic.toString(), qos: fetched.qos, ...describeContent(fetched) })
    yield { place: message.topic, message, bytes: 2 * (fetched.end - fetched.start) }
  }
}

/** Stops at the first bad entry, with those before it stored. */
export function importRetained(api: ApiClient, entries: AsyncIterable<Entry>, dryRun: boolean): Promise<ImportCounts> {
  const total = { imported: 0, expired: 0, skipped: 0 }
  let batch: Entry[] = []
  let batchBytes = 0

  function stopAt({ place }: Entry, why: string): never {
    const done =
      dryRun || total.imported === 0 ? 'Nothing was' : `The ${plural(total.imported, 'message')} before it got`
    throw new UserError(`${place}: ${why}`, `${done} imported. Fix that and import again.`)
  }

  async function send(): Promise<void> {
    const messages = batch.map(({ message }) => message)
    const { imported, expired, refused } = await api.call('retained.import', { messages, dryRun }).catch((error) => {
      // Only a single oversized message can make a request too large, and it is sent alone.
      if (error.status === 413) stopAt(batch[0], 'the message is larger than message.length.max allows')
      throw error
    })
    total.imported += imported
    total.expired += expired
    if (refused) stopAt(batch[refused.index], refused.why)
    batch = []
    batchBytes = 0
  }

  return withProgress(async (show) => {
    for await (const entry of entries) {
      const { message, bytes } = entry
      if (message === NOT_RETAINED) {
        total.skipped++
        continue
      }
      if (typeof message === 'string' || batch.length === BATCH_MESSAGES || batchBytes + bytes > BATCH_BYTES) {
        await send()
        show(`Read ${plural(total.imported + total.expired, 'message')}`)
      }
      if (typeof message === 'string') stopAt(entry, message)
      batch.push(entry)
      batchBytes += bytes
    }
    await send()
    return total
  })
}
