import { z } from 'zod/v3'
import type { KeyPath, Report } from '../diagnostic.js'
import { wrongKind } from './scalars.js'
import { configSchema, IGNORED, type Settings } from './schema.js'
import { suggestKey } from './suggest.js'

type Mapping = Record<string, unknown>

const isMapping = (value: unknown): value is Mapping =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

/** The schema inside `optional` and `default`. */
export function unwrap(schema: z.ZodTypeAny): z.ZodTypeAny {
  return schema instanceof z.ZodOptional || schema instanceof z.ZodDefault ? unwrap(schema._def.innerType) : schema
}

/** Reports every schema violation and returns the valid parts, so that the other checks can run in the same pass. */
export function readSettings(input: unknown, report: Report): Settings {
  const written = isMapping(input) ? Object.fromEntries(Object.entries(input).filter(isRead)) : input
  noteIgnored(configSchema, written, [], report)
  return read(configSchema, written, [], report) ?? configSchema.parse({})
}

/** Like `readSettings`, for another kind of file. */
export function readBySchema<Schema extends z.AnyZodObject>(
  schema: Schema,
  input: unknown,
  report: Report,
): z.output<Schema> | undefined {
  if (isMapping(input)) return read(schema, input, [], report)
  report.error([], 'the file must hold keys with values', `The keys are ${knownKeys(schema.shape).join(', ')}.`)
  return undefined
}

/**
 * Whether a top-level key is read. An `x-` key only holds YAML anchors, and a section whose lines are all commented out
 * counts as absent.
 */
function isRead([key, value]: [string, unknown]): boolean {
  return !key.startsWith('x-') && !(value === null && key !== 'anonymous' && Object.hasOwn(configSchema.shape, key))
}

function noteIgnored(schema: z.ZodTypeAny, value: unknown, path: KeyPath, report: Report): void {
  const inner = unwrap(schema)
  if (value !== undefined && IGNORED.has(schema)) {
    report.add('note', path, `has no effect. ${schema.description}`, 'You can remove it.', report.locate(path, 'key'))
  } else if (inner instanceof z.ZodObject && isMapping(value)) {
    for (const key in inner.shape) noteIgnored(inner.shape[key], value[key], [...path, key], report)
  }
}

/** zod returns no data for a value with any error in it, so a value that fails is read again part by part. */
function read<Schema extends z.ZodTypeAny>(
  schema: Schema,
  value: unknown,
  path: KeyPath,
  report: Report,
): z.output<Schema> | undefined {
  const inner = unwrap(schema)
  // A union is a single value, or the keys that spell it out.
  if (inner instanceof z.ZodUnion) return read(inner.options[isMapping(value) ? 1 : 0], value, path, report)
  // The root and lists, which may be long, are always read part by part, so that no item is parsed more than twice.
  if (inner instanceof z.ZodArray && Array.isArray(value) && value.length > 0) {
    const items: unknown[] = []
    for (const [index, item] of value.entries()) {
      const good = read(inner.element, item, [...path, index], report)
      if (good !== undefined) items[index] = good
    }
    return items
  }
  if (inner instanceof z.ZodRecord && isMapping(value)) {
    const entries = Object.entries(value).map(([key, item]) => [
      read(inner.keySchema, key, [...path, key], report),
      read(inner.valueSchema, item, [...path, key], report),
    ])
    return Object.fromEntries(entries.filter(([key, item]) => key !== undefined && item !== undefined))
  }
  const result = path.length === 0 && isMapping(value) ? undefined : schema.safeParse(value)
  if (result?.success) return result.data
  if (inner instanceof z.ZodObject && isMapping(value)) return readKeys(inner.shape, value, path, report)
  const issue = result?.error.issues[0]
  if (issue?.code === 'custom') report.error(path, issue.message, issue.params?.fix)
  else if (issue?.code === 'too_small') report.error(path, 'is an empty list', 'Add an item, or remove the key.')
  else {
    const { message, fix } = wrongKind(value, inner instanceof z.ZodArray ? 'a list' : 'keys with values')
    const keysFix =
      inner instanceof z.ZodObject && value !== undefined && value !== null && fixForKeys(inner.shape, path)
    report.error(path, path.length > 0 ? message : `the config ${message}`, keysFix || fix)
  }
  return schema.safeParse(undefined).data
}

const knownKeys = (shape: z.ZodRawShape): string[] => Object.keys(shape).filter((key) => !IGNORED.has(shape[key]))

function fixForKeys(shape: z.ZodRawShape, path: KeyPath): string {
  const more =
    path.length > 0
      ? `The keys here are ${knownKeys(shape).join(', ')}.`
      : "If this is Mosquitto's config, `hubctl init --from-mosquitto FILE` converts it."
  return `Write key: value, with the space. ${more}`
}

function readKeys(shape: z.ZodRawShape, value: Mapping, path: KeyPath, report: Report): Mapping | undefined {
  const known = knownKeys(shape)
  const misspelt = Object.keys(value)
    .filter((key) => !Object.hasOwn(shape, key))
    .map((key) => reportUnknown(key, value[key], known, path, report))
  const good: Mapping = {}
  let complete = true
  for (const [key, schema] of Object.entries(shape)) {
    const explained = value[key] === undefined && misspelt.includes(key)
    good[key] = explained ? schema.safeParse(undefined).data : read(schema, value[key], [...path, key], report)
    if (good[key] === undefined && !schema.isOptional()) complete = false
  }
  return complete ? good : undefined
}

/** Returns the key that was probably meant. */
function reportUnknown(
  key: string,
  value: unknown,
  known: string[],
  path: KeyPath,
  report: Report,
): string | undefined {
  const position = report.locate([...path, key], 'key')
  const [word] = key.split(/[:=]/)
  const meant = suggestKey(word, known)
  // Inside braces, YAML reads `password:secret`, and the `ret` of `password: sec,ret`, as keys without a value.
  if (word !== key || (value === null && !meant)) {
    const fix = 'Write key: value, with the space, and put a value that holds a comma in single quotes.'
    report.add('error', path, 'has text that is not one of its keys', fix, position)
  } else {
    let fix = meant ? `Did you mean ${meant}?` : `Check its indentation. The keys here are ${known.join(', ')}.`
    if (known.includes(key.split('.')[0]))
      fix = `Nest it: ${key.replaceAll('.', ': {')}: …${'}'.repeat(key.split('.').length - 1)}.`
    report.add('error', [...path, key], 'is not a known key', fix, position)
  }
  if (meant) report.markFailed([...path, meant])
  return meant
}
