import { type FilePart, linesOf, parseLine, unpackedChunksOf } from '../../client/json-lines.js'
import type { PastQuery } from '../../observe/source/event-source.js'
import { schemaOf, summaryBatch } from '../../observe/source/line-schema.js'
import type { StoredLine } from '../../observe/source/line-source.js'
import { UserError } from '../../text/user-error.js'
import { describeIssues, NAMING_QUOTES } from '../fields.js'

const BATCH_LINES = 256
const BATCH_BYTES = 1024 * 1024

export const FILE_FIX = 'Give a file from `hubctl bundle` or `hubctl trace --json`.'

export interface FileLine {
  type?: string
  [field: string]: unknown
}

/** The objects of a file of JSON lines, in batches that never split a message's tree. Events are checked. */
export async function* readObjects(
  file: string,
  part?: FilePart,
  skips?: (line: Buffer) => boolean,
): AsyncGenerator<FileLine[]> {
  let batch: FileLine[] = []
  let size = 0
  let number = 0
  for await (const bytes of linesOf(file, unpackedChunksOf(file, part))) {
    number++
    if (skips?.(bytes)) continue
    const line = checked(parseLine(bytes, 'trace --json') as FileLine | string | undefined)
    if (typeof line === 'string')
      throw new UserError(`${file}${part ? `, after byte ${part.start}, line ` : ':'}${number}: ${line}`, FILE_FIX)
    if (line === undefined) continue
    if ((batch.length >= BATCH_LINES || size >= BATCH_BYTES) && line.parent === undefined) {
      yield batch
      batch = []
      size = 0
    }
    batch.push(line)
    size += bytes.length
  }
  yield batch
}

const [MESSAGE, COPIES, PARENT] = ['"type":"message"', '"copies":', '"parent":'].map((text) => Buffer.from(text))

/** Spots most unwanted messages without parsing them. The lines must be as `JSON.stringify` writes them. */
export function unwantedBy({ filters = [], client }: PastQuery): (line: Buffer) => boolean {
  const written = (text: string): Buffer => Buffer.from(JSON.stringify(text).slice(1, -1))
  const longestPart = (filter: string): string =>
    filter.split(/\/?[+#]\/?/).reduce((one, other) => (other.length > one.length ? other : one))
  const topics = filters.map(longestPart).map(written)
  const id = client === undefined ? undefined : written(client)
  const lacksName = (line: Buffer): boolean =>
    (id !== undefined && !line.includes(id)) || (topics.length > 0 && !topics.some((topic) => line.includes(topic)))
  return (line) => lacksName(line) && line.includes(MESSAGE) && !line.includes(COPIES) && !line.includes(PARENT)
}

function checked(line: FileLine | string | undefined): FileLine | string | undefined {
  if (typeof line !== 'object') return line
  const result = (line.type === 'summary' ? summaryBatch : schemaOf(line))?.safeParse(line, NAMING_QUOTES)
  if (result?.error) return describeIssues(result.error).replaceAll('\n', '; ')
  return (result?.data ?? line) as FileLine
}

/** Keeps the events. What the trace skipped, or missed of a node, becomes a gap between the events around it. */
export async function* eventsOf(batches: AsyncIterable<FileLine[]>): AsyncGenerator<StoredLine[]> {
  const losses: FileLine[] = []
  let last: string | undefined
  const gapsUntil = (until: string): StoredLine[] =>
    losses.splice(0).map(({ type = '', node, count }) => {
      return {
        type: 'gap',
        reason: type,
        time: last ?? until,
        until,
        node: String(node),
        events: Number(count) || undefined,
      }
    })
  for await (const lines of batches) {
    const events: StoredLine[] = []
    for (const line of lines) {
      if (line.type === 'skipped' || line.type === 'node-lost') losses.push(line)
      if (!schemaOf(line)) continue
      const event = line as unknown as StoredLine
      if (losses.length > 0) events.push(...gapsUntil(event.time))
      events.push(event)
      last = event.time
    }
    yield events
  }
  if (last !== undefined) yield gapsUntil(last)
}
