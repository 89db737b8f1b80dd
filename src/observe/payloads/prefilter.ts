import { valueAt } from '../../payload/fields.js'
import { valueOfText } from '../../payload/formats/json.js'
import { impliedFormat, type PayloadRule, statedFormat } from '../../payload/rules.js'
import type { ContentView } from '../trace/lines.js'
import { type Condition, parseWhere } from '../trace/where.js'

/** This many payloads pass in any case, so that a search that finds nothing can say which fields there are. */
const SAMPLE = 100

/**
 * Lets a search of the recording leave out payloads of JSON or text that fail `--where`, which is far faster than
 * sending them to a `PayloadStage`. That stage still judges all that passes.
 */
export class Prefilter {
  /** How many were left out, since the caller last reset it. */
  leftOut = 0
  private readonly condition: Condition
  private unseenFields: string[][]
  private tried = 0

  constructor(
    where: string,
    private readonly rules: PayloadRule[],
  ) {
    this.condition = parseWhere(where)
    this.unseenFields = [...this.condition.fields.values()]
  }

  /** Whether a topic's payloads are read as they are. */
  judges(topic: string): boolean {
    return isPlain(statedFormat(topic, this.rules) ?? impliedFormat(topic, undefined))
  }

  /** For a topic that it judges. */
  passes({ payload, encoding, properties }: ContentView): boolean {
    if (payload === undefined || encoding !== undefined) return true
    if (properties?.contentType !== undefined && !isPlain(impliedFormat('', properties.contentType))) return true
    const document = valueOfText(payload)
    const { length } = this.unseenFields
    if (length > 0) this.unseenFields = this.unseenFields.filter((keys) => valueAt(document, keys) === undefined)
    if (this.tried++ < SAMPLE || this.unseenFields.length < length || this.condition.holds(document)) return true
    this.leftOut++
    return false
  }
}

const isPlain = (choice: { format: string } | undefined): boolean => choice === undefined || choice.format === 'json'
