import { documentOf, eachLeaf, isNumeric, parsePath, valueAt, WHOLE } from '../../payload/fields.js'
import type { Value } from '../../payload/value.js'
import { covers } from '../../topics/filter.js'
import { FieldSearch } from '../payloads/payload-filter.js'
import { type MessageLine, wasPublished } from '../trace/lines.js'

/** With no field named, longer lists are not entered. */
const MAX_ITEMS = 8
const SWITCHES = new Map(Object.entries({ true: 1, on: 1, false: 0, off: 0 }))
const LONG_INTEGER = /^-?\d{16,40}$/

export interface Point {
  /** ISO 8601. */
  time: string
  topic: string
  /** `.` is the whole payload. */
  field: string
  /** An integer beyond 2^53 is a decimal string. */
  value: number | string
}

/** Devices often quote their numbers. */
function numberOf(value: Value | undefined): Point['value'] | undefined {
  if (typeof value !== 'string') return typeof value === 'number' ? value : undefined
  if (LONG_INTEGER.test(value) && !Number.isSafeInteger(Number(value))) return value
  return isNumeric(value.trim()) && Number.isFinite(Number(value)) ? Number(value) : undefined
}

const switchOf = (value: Value | undefined): number | undefined =>
  typeof value === 'object' ? undefined : SWITCHES.get(String(value).toLowerCase())

/** Takes the values to plot out of decoded messages. */
export class PointPicker {
  private readonly search: FieldSearch
  private readonly fields: Map<string, string[]>
  /** Named fields that have had a value, and whether any was a number. */
  private readonly numeric = new Map<string, boolean>()

  /** With no fields it takes every number. A field that is named may also be true or false, or on or off. */
  constructor(
    private readonly filter: string,
    fields: string[],
  ) {
    this.fields = new Map(fields.map((field) => [field, parsePath(field) ?? [field]]))
    this.search = new FieldSearch(this.fields)
  }

  take(line: MessageLine): Point[] {
    const { time, topic } = line
    // A trace also shows the other hops of a message that a route copied.
    if (!wasPublished(line) || line.size === 0 || !covers(this.filter, topic)) return []
    const document = documentOf(line)
    const points: Point[] = []
    this.search.take(line, document)
    for (const [field, keys] of this.fields) {
      const found = valueAt(document, keys)
      const value = numberOf(found) ?? switchOf(found)
      if (found !== undefined && !this.numeric.get(field)) this.numeric.set(field, value !== undefined)
      if (value !== undefined) points.push({ time, topic, field, value })
    }
    if (this.fields.size > 0 || document === undefined) return points
    const takeLeaf = (field: string, leaf: Value): void => {
      const value = line.format === 'sparkplug' && field === 'bdSeq' ? undefined : numberOf(leaf)
      if (value !== undefined) points.push({ time, topic, field, value })
    }
    eachLeaf(document, takeLeaf, MAX_ITEMS)
    this.numeric.set(WHOLE, this.numeric.get(WHOLE) || points.length > 0)
    return points
  }

  /** Why points may be missing, by subject. */
  notes(): Map<string, string> {
    const notes = this.search.notes()
    const never = [...this.numeric].filter(([, isNumber]) => !isNumber).map(([field]) => field)
    if (never.length === 0) return notes
    return notes.set(
      'text',
      this.fields.size === 0 ? 'No payload had a number' : `No value of ${never.join(', ')} was a number`,
    )
  }
}
