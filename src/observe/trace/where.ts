import { UserError } from '../../text/user-error.js'

const MAX_LENGTH = 1000
const MAX_DEPTH = 32
const FIX = `Write a condition such as 'temp > 30' or 'state == on and not (meta.room ~ "lab")'.`

const TOKEN = /\s*(&&|\|\||[=!<>]=?|[()~]|"(?:[^"\\]|\\.)*"|'[^']*'|[^\s()&|=!<>~"']+)/y
const PATH = /^\.?([^.[\]]+|\[\d+\])(\.[^.[\]]+|\[\d+\])*$/
const NUMBER = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i
const WORD = /^[^()&|=!<>~"']/
const KEYWORD = /^(and|or|not)$/i
const CONSTANTS = new Map<string, Literal>([
  ['true', true],
  ['false', false],
  ['null', null],
])

type Literal = string | number | boolean | null
type Predicate = (document: unknown) => boolean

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

/** A condition on the fields of a JSON payload. `.` is the whole payload, which is its text if it is not JSON. */
export function parseWhere(source: string): (payload: string) => boolean {
  if (source.length > MAX_LENGTH) throw new UserError(`The condition is longer than ${MAX_LENGTH} characters`)
  const test = new ConditionParser(tokensOf(source.trim())).parse()
  return (payload) => test(documentOf(payload))
}

function documentOf(payload: string): unknown {
  // Avoids the cost of an exception for most text that is not JSON.
  if (!/^\uFEFF?\s*([{["\d-]|true|false|null)/.test(payload)) return payload
  try {
    return JSON.parse(payload.trim())
  } catch {
    return payload
  }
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

  constructor(private readonly tokens: string[]) {}

  parse(): Predicate {
    const test = this.parseOr(0)
    if (this.at < this.tokens.length) this.fail('"and", "or" or its end')
    return test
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

  private field(): (document: unknown) => unknown {
    const token = this.tokens[this.at] ?? ''
    if (!WORD.test(token) || KEYWORD.test(token) || (token !== '.' && !PATH.test(token))) this.fail('a field')
    this.at++
    const keys = token.match(/[^.[\]]+/g) ?? []
    return (document) => keys.reduce(childOf, document)
  }

  private literal(): Literal {
    const token = this.tokens[this.at] ?? ''
    const quoted = /^["']/.test(token)
    if (!quoted && !WORD.test(token)) this.fail('a value')
    this.at++
    if (quoted) return token[0] === '"' ? token.slice(1, -1).replace(/\\(["\\])/g, '$1') : token.slice(1, -1)
    if (NUMBER.test(token)) return Number(token)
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

function childOf(value: unknown, key: string): unknown {
  return typeof value === 'object' && value !== null && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined
}

/** Devices often quote their numbers, so "31.5" counts as one. */
function compare(found: unknown, literal: Literal): number {
  const value = typeof literal === 'number' && typeof found === 'string' && NUMBER.test(found) ? Number(found) : found
  if (value === literal) return 0
  if (typeof value === 'number' && typeof literal === 'number') return value - literal
  if (typeof value === 'string' && typeof literal === 'string') return value < literal ? -1 : 1
  return Number.NaN
}

function contains(value: unknown, part: Literal): boolean {
  if (Array.isArray(value)) return value.some((item) => compare(item, part) === 0)
  return (typeof value === 'string' || typeof value === 'number') && String(value).includes(String(part))
}
