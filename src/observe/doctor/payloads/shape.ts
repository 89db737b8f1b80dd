import { isNumeric, WHOLE } from '../../../payload/fields.js'
import { isFields, type Value } from '../../../payload/value.js'

const MAX_FIELDS = 100
const MAX_DEPTH = 4
const MAX_NAME_LENGTH = 100
/** Numbers that JSON cannot hold are decoded to text. */
const NUMBER_AS_TEXT = /^(-?\d{16,}|NaN|-?Infinity)$/
/** A value such as `idle` or `on`, as opposed to a time or a version. */
const STATE_WORD = /^\D{1,24}$/

export type Kind = 'a number' | 'text' | 'true or false' | 'a list' | 'an object' | 'undecodable' | 'missing'

/** A run of payloads in which a field was of one kind. */
interface Run {
  kind: Kind
  count: number
  firstAt: number
  lastAt: number
}

interface Field {
  /** At most two. A field that starts a third varies by nature, and has none. */
  runs: Run[]
  /** The number of the last payload that had it. */
  seenIn: number
  isOptional?: boolean
  state?: Value
}

export interface ShapeChange {
  field: string
  before: Run
  after: Run
}

function kindOf(value: Value, isWhole: boolean): Kind | undefined {
  if (value === null) return undefined
  if (typeof value === 'string')
    return NUMBER_AS_TEXT.test(value) ? undefined : isWhole && isNumeric(value.trim()) ? 'a number' : 'text'
  if (typeof value === 'object') return Array.isArray(value) ? 'a list' : 'an object'
  return typeof value === 'number' ? 'a number' : 'true or false'
}

/** The kinds of one topic's fields over time. */
export class Shape {
  private readonly fields = new Map<string, Field>()
  private payloads = 0
  private stateChanged = false

  /** `room` counts the fields that all topics together may still add. */
  constructor(private readonly room: { fields: number }) {}

  /** `document` is undefined for bytes that could not be decoded. */
  take(document: Value | undefined, at: number): void {
    this.payloads++
    this.stateChanged = false
    this.visit(WHOLE, document, at, 0)
    if (!isFields(document)) return
    for (const field of this.fields.values()) {
      if (field.seenIn === this.payloads) continue
      // A field that leaves as a state changes, as `rpm` does when `running` turns false, is optional.
      if (this.stateChanged && field.runs.length === 1) field.isOptional = true
      extend(field, 'missing', at)
    }
  }

  /** Fields that were always of one kind, and have been of another since. A change covers the fields within it. */
  changes(isLasting: (change: ShapeChange) => boolean): ShapeChange[] {
    const changes: ShapeChange[] = []
    for (const [field, { runs }] of this.fields) {
      const [before, after] = runs
      if (after === undefined || !isLasting({ field, before, after })) continue
      if (!changes.some((outer) => outer.field === WHOLE || field.startsWith(`${outer.field}.`)))
        changes.push({ field, before, after })
    }
    return changes
  }

  private visit(path: string, value: Value | undefined, at: number, depth: number): void {
    const kind = value === undefined ? 'undecodable' : kindOf(value, depth === 0)
    const field = this.fields.get(path) ?? (kind && this.add(path, kind, at))
    if (field === undefined) return
    field.seenIn = this.payloads
    if (kind) extend(field, kind, at)
    const state =
      typeof value === 'boolean' || (typeof value === 'string' && STATE_WORD.test(value)) ? value : undefined
    this.stateChanged ||= state !== field.state
    field.state = state
    if (isFields(value) && depth < MAX_DEPTH)
      for (const key in value) this.visit(depth === 0 ? key : `${path}.${key}`, value[key], at, depth + 1)
  }

  private add(path: string, kind: Kind, at: number): Field | undefined {
    if (this.fields.size >= MAX_FIELDS || path.length > MAX_NAME_LENGTH || this.room.fields <= 0) return undefined
    this.room.fields--
    const field: Field = { runs: [{ kind, count: 0, firstAt: at, lastAt: at }], seenIn: 0 }
    if (this.payloads > 1) field.isOptional = true
    this.fields.set(path, field)
    return field
  }
}

function extend(field: Field, kind: Kind, at: number): void {
  const run = field.runs.at(-1)
  if (run === undefined || (kind === 'missing' && field.isOptional)) return
  if (run.kind === kind) {
    run.count++
    run.lastAt = at
  } else if (run.kind === 'missing') {
    // It came back, so it is optional. Its kind is still watched.
    field.isOptional = true
    field.runs.pop()
    extend(field, kind, at)
  } else if (field.runs.length === 2) field.runs = []
  else field.runs.push({ kind, count: 1, firstAt: at, lastAt: at })
}
