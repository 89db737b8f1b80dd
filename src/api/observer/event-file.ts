import { linesOf, parseLine } from '../../client/json-lines.js'
import { schemaOf } from '../../observe/source/line-schema.js'
import type { StoredLine } from '../../observe/source/line-source.js'
import { UserError } from '../../text/user-error.js'
import { describeIssues } from '../fields.js'

const BATCH_LINES = 256
const BATCH_BYTES = 1024 * 1024

export interface FileLine {
  type?: string
  [field: string]: unknown
}

/** The objects of a file of JSON lines, in batches that never split a message's tree. Events are checked. */
export async function* readObjects(file: string): AsyncGenerator<FileLine[]> {
  let batch: FileLine[] = []
  let size = 0
  let number = 0
  for await (const bytes of linesOf(file)) {
    const line = checked(parseLine(bytes, 'trace --json'))
    number++
    if (typeof line === 'string')
      throw new UserError(`${file}:${number}: ${line}`, 'Give a file from `hubctl bundle` or `hubctl trace --json`.')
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

function checked(line: object | string | undefined): FileLine | string | undefined {
  if (typeof line !== 'object') return line
  const result = schemaOf(line)?.safeParse(line)
  if (result?.error) return describeIssues(result.error).replaceAll('\n', '; ')
  return (result?.data ?? line) as FileLine
}

/** Keeps the events. What the trace skipped, or missed of a node, becomes a gap at the time of the event before. */
export async function* eventsOf(batches: AsyncIterable<FileLine[]>): AsyncGenerator<StoredLine[]> {
  let last: string | undefined
  for await (const lines of batches) {
    const events: StoredLine[] = []
    for (const line of lines) {
      if (schemaOf(line)) {
        const event = line as unknown as StoredLine
        events.push(event)
        last = event.time
      } else if (last !== undefined && (line.type === 'skipped' || line.type === 'node-lost')) {
        events.push({
          type: 'gap',
          reason: line.type,
          time: last,
          until: last,
          node: String(line.node),
          events: Number(line.count) || undefined,
        })
      }
    }
    yield events
  }
}
