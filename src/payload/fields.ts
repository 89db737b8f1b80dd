import type { Decodable } from './content.js'
import { valueOfText } from './formats/json.js'
import { type Metric, membersOf, type SparkplugPayload } from './sparkplug/model.js'
import { type Fields, isFields, MAX_BYTES, setField, type Value } from './value.js'

// How `--where`, `plot`, `top` and `doctor` name the parts of a payload.

const NUMBER = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i
export const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'`
const STEP = new RegExp(String.raw`\.?\[(\d+|${QUOTED})\]|(?:^\.?|\.)(${QUOTED}|[^.[\]"']+)`, 'y')
/** The payload itself. */
export const WHOLE = '.'

export const isNumeric = (text: string): boolean => text.length < 400 && NUMBER.test(text)

export const unquote = (token: string): string =>
  token[0] === '"' ? token.slice(1, -1).replace(/\\(["\\])/g, '$1') : token[0] === "'" ? token.slice(1, -1) : token

/** A decoded message's value, or else its text, read as JSON if it is. For Sparkplug, the metrics by name. */
export function documentOf({ format, decoded, payload, encoding, size }: Omit<Decodable, 'topic'>): Value | undefined {
  if (decoded !== undefined) return format === 'sparkplug' ? byName((decoded as SparkplugPayload).metrics) : decoded
  return payload === undefined || encoding !== undefined || size > MAX_BYTES ? undefined : valueOfText(payload)
}

function byName(metrics: Metric[]): Fields {
  const fields: Fields = {}
  for (const metric of metrics) {
    const members = membersOf(metric)
    setField(fields, metric.name ?? `alias ${metric.alias}`, members ? byName(members) : metric.value)
  }
  return fields
}

/** The keys of `a.b[0]`, `"pm2.5"` or `a["b c"]`. Undefined if it is no path. */
export function parsePath(path: string): string[] | undefined {
  if (path === WHOLE) return []
  const keys: string[] = []
  for (let at = 0; at < path.length; at = STEP.lastIndex) {
    STEP.lastIndex = at
    const step = STEP.exec(path)
    if (step === null) return undefined
    keys.push(unquote(step[1] ?? step[2]))
  }
  return keys.length > 0 ? keys : undefined
}

/** A key may itself hold dots, so `pm2.5` finds the key "pm2.5" if there is no "5" in "pm2". */
export function valueAt(value: Value | undefined, keys: string[], from = 0): Value | undefined {
  if (from === keys.length) return value
  if (typeof value !== 'object' || value === null) return undefined
  for (let end = from, key = keys[from]; end < keys.length; key += `.${keys[++end]}`) {
    const found = Object.hasOwn(value, key) ? valueAt((value as Fields)[key], keys, end + 1) : undefined
    if (found !== undefined) return found
  }
  return undefined
}

/** Calls `visit` for each value that is no object, with its path. Arrays are entered only up to `maxItems` items. */
export function eachLeaf(value: Value, visit: (path: string, leaf: Value) => void, maxItems = 0, path = ''): void {
  if (isFields(value)) for (const key in value) eachLeaf(value[key], visit, maxItems, path ? `${path}.${key}` : key)
  else if (Array.isArray(value) && value.length > 0 && value.length <= maxItems)
    for (const [index, item] of value.entries()) eachLeaf(item, visit, maxItems, `${path}[${index}]`)
  else visit(path || WHOLE, value)
}
