import { BoundedCache } from '../../pacing/bounded-cache.js'
import type { Decodable } from '../../payload/content.js'
import { documentOf, valueAt } from '../../payload/fields.js'
import { isFields, type Value } from '../../payload/value.js'
import type { TraceLine, TraceOptions } from '../trace/lines.js'
import { type Condition, parseWhere } from '../trace/where.js'

const MAX_NAMED_FIELDS = 12

/** Counts the payloads that a reader tried, so that it can say why it found nothing. */
export class FieldSearch {
  private tried = 0
  private unread = 0
  private firstUnread = ''
  private readonly missing: Map<string, string[]>
  private readonly others = new Set<string>()

  constructor(fields: Map<string, string[]>) {
    this.missing = new Map(fields)
  }

  /** `document` is undefined if the payload could not be read. */
  take(line: Decodable, document: Value | undefined): void {
    this.tried++
    if (document === undefined) {
      const cause =
        line.payload === undefined ? 'it was not kept whole' : 'its format is not known; give it with --decode'
      if (this.unread++ === 0) this.firstUnread = `${line.topic}: ${line.decodeError ?? cause}`
      return
    }
    if (this.missing.size === 0) return
    for (const [path, keys] of this.missing) if (valueAt(document, keys) !== undefined) this.missing.delete(path)
    if (isFields(document)) for (const key in document) if (this.others.size <= MAX_NAMED_FIELDS) this.others.add(key)
  }

  /** Payloads that a source has read, and left out because they fail the condition. */
  takeLeftOut(count: number): void {
    this.tried += count
  }

  /** Sentences for the user, by their subject. */
  notes(): Map<string, string> {
    const { tried, unread, missing, others } = this
    const notes = new Map<string, string>()
    const of =
      tried === 1 ? 'The one payload' : unread === tried ? `All ${tried} payloads` : `${unread} of ${tried} payloads`
    if (unread > 0)
      notes.set('unread', `${of} could not be decoded${unread > 1 ? ', first' : ''} on ${this.firstUnread}`)
    if (missing.size === 0 || unread === tried) return notes
    const names = [...others].slice(0, MAX_NAMED_FIELDS).join(', ') + (others.size > MAX_NAMED_FIELDS ? ', …' : '')
    const instead = others.size > 0 ? `Fields seen: ${names}` : 'None had fields; . is the whole payload'
    const paths = [...missing.keys()]
    return notes.set('missing', `No payload had the field ${paths.join(', ')}. ${instead}`)
  }
}

/** Applies `--where` to decoded lines. A route's copies and later deliveries go with their message. */
export class PayloadFilter {
  readonly search: FieldSearch
  private readonly condition: Condition
  private readonly shown = new BoundedCache<string, true>()
  private showsTree = false
  private readonly followsClient: boolean

  constructor(where: string, { client, user, connections }: TraceOptions = {}) {
    this.condition = parseWhere(where)
    this.search = new FieldSearch(this.condition.fields)
    this.followsClient = client !== undefined || user !== undefined || connections === true
  }

  wants(line: TraceLine): boolean {
    if (line.type === 'message') {
      if (line.parent === undefined) this.showsTree = this.passes(line)
      if (this.showsTree) this.shown.set(line.id, true)
      return this.showsTree
    }
    if (line.type === 'delivery') return line.id === undefined || this.shown.get(line.id) === true
    // A condition selects messages, so a client's events show only if the trace asks for them.
    return (
      this.followsClient || line.type === 'gap' || line.type === 'packet' || !('clientId' in line || 'address' in line)
    )
  }

  passes(line: Decodable): boolean {
    let document = documentOf(line)
    // A Sparkplug payload's own fields, such as `seq`, can be named too.
    if (line.format === 'sparkplug' && isFields(line.decoded) && isFields(document))
      document = { ...line.decoded, ...document }
    this.search.take(line, document)
    return document !== undefined && this.condition.holds(document)
  }
}
