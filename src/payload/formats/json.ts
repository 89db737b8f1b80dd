import { isUtf8 } from 'node:buffer'
import { isFields, MAX_DEPTH, MAX_VALUES, toValue, type Value, ValueCounter } from '../value.js'
import type { Codec } from './codec.js'

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.eE+-]*/gs
const LONG_INTEGER = /^-?[1-9]\d{15,39}$/
/** Marks a long integer that passes through JSON's functions as a string. It is random, so that no payload has it. */
const MARK = `integer${Math.random().toString(36).slice(2)}:`

/** `JSON.parse` has no limits, and builds up to 50 bytes for each that it reads. */
function checkLimits(text: string): void {
  const counter = new ValueCounter()
  for (let at = 0, depth = 0, quoted = false; at < text.length; at++) {
    const character = text[at]
    if (character === '"') quoted = !quoted
    else if (quoted) at += character === '\\' ? 1 : 0
    else if (character === '[' || character === '{') counter.add(depth++)
    else if (character === ']' || character === '}') depth--
    else if (character === ',') counter.add(0)
  }
}

/** As `JSON.parse`, but an integer that a number would round is a bigint. */
export function parseJson(text: string): unknown {
  if (text.length > MAX_VALUES) checkLimits(text)
  // `trim` also removes a byte order mark.
  const plain = JSON.parse(text.trim())
  if (!/\d{16}/.test(text)) return plain
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    LONG_INTEGER.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  )
  if (marked === text) return plain
  return JSON.parse(marked.trim(), (_key, value) =>
    typeof value === 'string' && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  )
}

function textOf(bytes: Buffer): string {
  if (!isUtf8(bytes)) throw new Error('it is not UTF-8')
  return bytes.toString()
}

/** Whether a result of `JSON.parse` needs no converting, which takes longer than parsing. */
function isValue(parsed: unknown, depth: number): boolean {
  if (depth > MAX_DEPTH) return false
  if (typeof parsed === 'number') return Math.abs(parsed) <= Number.MAX_SAFE_INTEGER
  if (Array.isArray(parsed)) return parsed.every((item) => isValue(item, depth + 1))
  if (isFields(parsed)) for (const key in parsed) if (!isValue(parsed[key], depth + 1)) return false
  return true
}

/** Text of no stated format: its value if it is JSON, and otherwise the text itself. */
export function valueOfText(text: string): Value {
  // Avoids the cost of an exception for most text that is not JSON.
  if (!/^\s*([{["\d-]|true|false|null)/.test(text)) return text
  try {
    const parsed = text.length > MAX_VALUES ? undefined : JSON.parse(text.trim())
    return parsed !== undefined && isValue(parsed, 0) ? parsed : toValue(parseJson(text))
  } catch {
    return text
  }
}

export const json: Codec = {
  decode: (bytes) => toValue(parseJson(textOf(bytes))),
  encode(value) {
    const marked = JSON.stringify(value, (_key, item) => (typeof item === 'bigint' ? `${MARK}${item}` : item))
    return Buffer.from(marked.replace(new RegExp(`"${MARK}(-?\\d+)"`, 'g'), '$1'))
  },
}

export const text: Codec = {
  decode: textOf,
  encode: (value) => (typeof value === 'string' ? Buffer.from(value) : json.encode(value)),
}
