// zod's v3 API loads in a tenth of the time and memory of its v4 and mini APIs, and every start pays for it.
import { z } from 'zod/v3'
import { UserError } from '../../text/user-error.js'
import { parseDuration, parseSize } from '../formats/units.js'

/** How a value is written: a name for the docs and a JSON Schema for editors. */
export interface Form {
  name: string
  json: Record<string, unknown>
}

/** The form of each scalar, keyed by its innermost schema. */
export const FORMS = new WeakMap<z.ZodTypeAny, Form>()

export type Scalar<Input, Output> = z.ZodEffects<z.ZodType<Input>, Output, Input>

/** A single value, read from its text. `read` throws a UserError for a bad one. */
export function scalar<Input, Output>(form: Form, read: (text: string) => Output): Scalar<Input, Output> {
  const inner = z.custom<Input>()
  FORMS.set(inner, form)
  return inner.transform((value, context) => {
    try {
      if (value === undefined || typeof value === 'object') throw wrongKind(value, 'a single value')
      return read(String(value))
    } catch (error) {
      if (!(error instanceof UserError)) throw error
      context.addIssue({ code: 'custom', message: error.message, params: { fix: error.fix } })
      return z.NEVER
    }
  })
}

/** Never quotes the value, which may be a password. */
export function wrongKind(value: unknown, expected: string): UserError {
  if (value === undefined) return new UserError('is missing', 'Add it.')
  if (value === null) {
    return new UserError('has no value', "Give it one, or remove it. An unquoted # starts a comment: write '#'.")
  }
  const found = Array.isArray(value) ? 'a list' : typeof value === 'object' ? 'keys with values' : 'a single value'
  const fixes: Record<string, string> = {
    'a list': 'Put it in [brackets], or start each item with "- ".',
    'a single value': 'If it is text that holds brackets or a colon, put it in single quotes.',
  }
  return new UserError(`must be ${expected}, not ${found}`, fixes[expected] ?? 'Write key: value, with the space.')
}

/** Non-empty text. `name` is what the docs call its type. */
export function textOf<Output>(name: string, read: (text: string) => Output): Scalar<string, Output> {
  return scalar({ name, json: { type: 'string', minLength: 1 } }, (text) => {
    if (text === '') throw new UserError('is empty', 'Give it a value, or remove it.')
    return read(text)
  })
}

export const text = textOf('text', (value) => value)

export const flag = scalar<boolean, boolean>({ name: 'true or false', json: { type: 'boolean' } }, (value) => {
  if (/^(true|yes|on)$/i.test(value)) return true
  if (/^(false|no|off)$/i.test(value)) return false
  throw new UserError(`"${value}" is neither true nor false`, 'Write true or false.')
})

export function oneOf<const Choice extends string | number>(...choices: Choice[]): Scalar<Choice, Choice> {
  return scalar({ name: choices.join(', '), json: { enum: choices } }, (value) => {
    const choice = choices.find((one) => String(one).toLowerCase() === value.toLowerCase())
    if (choice === undefined) throw new UserError(`"${value}" is not a choice`, `Use one of ${choices.join(', ')}.`)
    return choice
  })
}

function readWholeNumber(value: string): number {
  if (!/^[+-]?\d+(_\d+)*$/.test(value)) throw new UserError(`"${value}" is not a whole number`, 'Write only digits.')
  return Number(value.replaceAll('_', ''))
}

/** With `zero`, 0 is accepted even outside the range: it turns something off, or selects the default. */
export interface Range {
  min: string
  max: string
  zero?: true
}

function ranged(read: (text: string) => number, { min, max, zero }: Range): (text: string) => number {
  return (value) => {
    const amount = read(value)
    if ((zero && amount === 0) || (amount >= read(min) && amount <= read(max))) return Math.round(amount)
    throw new UserError(`${value} is out of range`, `Use a value from ${min} to ${max}.`)
  }
}

export function whole(min: number, max = 1_000_000_000): Scalar<number, number> {
  const form = { name: 'number', json: { type: 'integer', minimum: min, maximum: max } }
  return scalar(form, ranged(readWholeNumber, { min: String(min), max: String(max) }))
}

export function duration(range: Range): Scalar<string | 0, number> {
  return scalar({ name: 'duration', json: { anyOf: [{ type: 'string' }, { const: 0 }] } }, ranged(parseDuration, range))
}

export function size(range: Range): Scalar<string | number, number> {
  return scalar({ name: 'size', json: { type: ['string', 'integer'] } }, ranged(parseSize, range))
}
