import { isNumeric, parsePath, QUOTED, unquote, valueAt } from '../../payload/fields.js'
import type { Value } from '../../payload/value.js'
import { UserError } from '../../text/user-error.js'

const MAX_LENGTH = 1000
const MAX_DEPTH = 32
const FIX = `Write a condition such as 'temp > 30' or 'state == on and not (meta.room ~ "lab")'.`

const BARE = String.raw`[^\s()&|=!<>~"']`
/** An operator, or a word. A word may have quoted steps, as `meta."pm2.5"` and `meta["a b"].c` do. */
const TOKEN = new RegExp(
  String.raw`\s*(&&|\|\||[=!<>]=?|[()~]|(?:(?:${QUOTED})(?=[.[])|${BARE})(?:${BARE}|(?<=[.[])(?:${QUOTED}))*|${QUOTED})`,
  'y',
)
const LONG_INTEGER = /^-?\d{16,40}$/
const WORD = /^[^()&|=!<>~"']/
const KEYWORD = /^(and|or|not)$/i
const CONSTANTS = new Map<string, Literal>([
  ['true', true],
  ['false', false],
  ['null', null],
])

type Literal = string | number | bigint | boolean | null
type Predicate = (document: Value) => boolean

/** A condition on a payload's fields. `.` is the whole payload. */
export interface Condition {
  holds: Predicate
  /** The fields that it names: each as it was written, with its keys. */
  fields: Map<string, string[]>
}

/** Each takes the sign of the field minus the literal, which is NaN if the two cannot be compared. */
const COMPARISONS = new Map<string, (order: number) => boolean>([
  ['=', (order) => order === 0],
  ['==', (order) => order === 0],
  ['!=', (order) => order !== 0],
  ['<', (order) => order < 0],
  ['<=', (order) => order <= 0],
  ['>', (order) => order > 0],
  ['>=', (order) => order >= 0],
])

export function parseWhere(source: string): Condition {
  if (source.length > MAX_LENGTH) throw new UserError(`The condition is longer than ${MAX_LENGTH} characters`)
  return new ConditionParser(tokensOf(source.trim())).parse()
}

function tokensOf(source: string): string[] {
  const tokens: string[] = []
  for (let at = 0; at < source.length; at = TOKEN.lastIndex) {
    TOKEN.lastIndex = at
    const token = TOKEN.exec(source)?.[1]
    if (token === undefined) throw new UserError(`The condition cannot be read from: ${source.slice(at).trim()}`, FIX)
    tokens.push(token)
  }
  return tokens
}

class ConditionParser {
  private at = 0
  private readonly fields: Condition['fields'] = new Map()

  constructor(private readonly tokens: string[]) {}

  parse(): Condition {
    const holds = this.parseOr(0)
    if (this.at < this.tokens.length) this.fail('"and", "or" or its end')
    return { holds, fields: this.fields }
  }

  private parseOr(depth: number): Predicate {
    const tests = [this.parseAnd(depth)]
    while (this.take('or', '||')) tests.push(this.parseAnd(depth))
    return (document) => tests.some((test) => test(document))
  }

  private parseAnd(depth: number): Predicate {
    const tests = [this.parseTerm(depth)]
    while (this.take('and', '&&')) tests.push(this.parseTerm(depth))
    return (document) => tests.every((test) => test(document))
  }

  private parseTerm(depth: number): Predicate {
    if (depth > MAX_DEPTH) throw new UserError(`The condition is nested more than ${MAX_DEPTH} deep`)
    if (this.take('not', '!')) {
      const test = this.parseTerm(depth + 1)
      return (document) => !test(document)
    }
    if (!this.take('(')) return this.comparison()
    const test = this.parseOr(depth + 1)
    if (!this.take(')')) this.fail('")"')
    return test
  }

  /** A field that is missing fails every comparison. */
  private comparison(): Predicate {
    const field = this.field()
    if (this.take('~')) {
      const part = this.literal()
      return (document) => contains(field(document), part)
    }
    const holds = COMPARISONS.get(this.tokens[this.at])
    if (holds === undefined) return (document) => Boolean(field(document))
    this.at++
    const literal = this.literal()
    return (document) => {
      const value = field(document)
      return value !== undefined && holds(compare(value, literal))
    }
  }

  /** Several words before an operator are one name, as in `Motor Current > 5`. */
  private field(): (document: Value) => Value | undefined {
    const { tokens, at } = this
    const isWord = (token = ''): boolean => WORD.test(token) && !KEYWORD.test(token)
    let end = at
    while (isWord(tokens[end])) end++
    if (end === at || !(COMPARISONS.has(tokens[end]) || tokens[end] === '~')) end = at + 1
    const path = tokens.slice(at, end).join(' ')
    const keys = isWord(path) || /^["']/.test(path) ? parsePath(path) : undefined
    if (keys === undefined) this.fail('a field')
    this.at = end
    this.fields.set(path, keys)
    return (document) => valueAt(document, keys)
  }

  private literal(): Literal {
    const token = this.tokens[this.at] ?? ''
    const quoted = /^["']/.test(token)
    if (!quoted && !WORD.test(token)) this.fail('a value')
    this.at++
    if (quoted) return unquote(token)
    if (isNumeric(token)) return numberOf(token)
    return CONSTANTS.has(token) ? (CONSTANTS.get(token) as Literal) : token
  }

  private take(...words: string[]): boolean {
    const found = words.includes(this.tokens[this.at]?.toLowerCase())
    if (found) this.at++
    return found
  }

  private fail(wanted: string): never {
    const token = this.tokens[this.at]
    throw new UserError(`The condition ${token ? `has ${token}` : 'ends'} where it needs ${wanted}`, FIX)
  }
}

/** A 64-bit integer keeps every digit. */
const numberOf = (text: string): number | bigint => (LONG_INTEGER.test(text) ? BigInt(text) : Number(text))
const isNumber = (value: unknown): value is number | bigint => typeof value === 'number' || typeof value === 'bigint'

/** Devices often quote their numbers, so "31.5" counts as one. */
function compare(found: unknown, literal: Literal): number {
  const value = isNumber(literal) && typeof found === 'string' && isNumeric(found) ? numberOf(found) : found
  if (value === literal) return 0
  if (isNumber(value) && isNumber(literal)) return value < literal ? -1 : value > literal ? 1 : 0
  if (typeof value === 'string' && typeof literal === 'string') return value < literal ? -1 : 1
  return Number.NaN
}

function contains(value: unknown, part: Literal): boolean {
  if (Array.isArray(value)) return value.some((item) => compare(item, part) === 0)
  return (typeof value === 'string' || typeof value === 'number') && String(value).includes(String(part))
}
