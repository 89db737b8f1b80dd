// Writes the JSON Schema and the key reference of docs/configuration.md from the built schema. --check only compares.
import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { z } from 'zod/v3'
import { unwrap } from '../dist/src/config/schema/read-settings.js'
import { FORMS } from '../dist/src/config/schema/scalars.js'
import { configSchema, IGNORED } from '../dist/src/config/schema/schema.js'

const ROOT = join(import.meta.dirname, '..')
const DOCS = join(ROOT, 'docs')
const MARK = '<!-- The rest is written by bin/write-config-reference.js. -->'

function formOf(schema) {
  if (schema instanceof z.ZodUnion) return formOf(schema.options[0])
  return schema instanceof z.ZodEffects ? FORMS.get(schema.innerType()) : undefined
}

function defaultOf(schema) {
  const value = schema instanceof z.ZodDefault ? schema._def.defaultValue() : undefined
  return typeof value === 'object' && Object.keys(value).length === 0 ? undefined : value
}

function jsonSchemaOf(schema) {
  if (IGNORED.has(schema)) return { description: `Has no effect. ${schema.description}`, deprecated: true }
  return { description: schema.description, ...jsonTypeOf(unwrap(schema)), default: defaultOf(schema) }
}

function jsonTypeOf(schema) {
  if (schema instanceof z.ZodRecord) return { type: 'object' }
  if (schema instanceof z.ZodUnion) return { anyOf: schema.options.map(jsonSchemaOf) }
  if (schema instanceof z.ZodArray) {
    return { type: 'array', items: jsonSchemaOf(schema.element), minItems: schema._def.minLength?.value }
  }
  if (!(schema instanceof z.ZodObject)) return formOf(schema).json
  const entries = Object.entries(schema.shape)
  const required = entries.filter(([, value]) => !value.isOptional()).map(([key]) => key)
  return {
    type: 'object',
    properties: Object.fromEntries(entries.map(([key, value]) => [key, jsonSchemaOf(value)])),
    required: required.length > 0 ? required : undefined,
    additionalProperties: false,
  }
}

/** Each key below a schema, as `[path, schema]`. */
function* keysOf(schema, path) {
  const inner = unwrap(schema)
  if (inner instanceof z.ZodArray) yield* keysOf(inner.element, `${path}[]`)
  if (inner instanceof z.ZodUnion) yield* keysOf(inner.options[1], path)
  for (const [key, value] of Object.entries(inner.shape ?? {})) {
    const child = path ? `${path}.${key}` : key
    if (value.description) yield [child, value]
    yield* keysOf(value, child)
  }
}

function rowOf([path, schema]) {
  const inner = unwrap(schema)
  const list = inner instanceof z.ZodArray && `${formOf(inner.element)?.name ?? ''} list`.trim()
  const value = defaultOf(schema)
  const otherwise = schema.isOptional() ? (value === undefined || value === '' ? '' : `\`${value}\``) : 'required'
  return `| \`${path}\` | ${list || formOf(inner)?.name || 'keys'} | ${otherwise} | ${schema.description} |`
}

function reference() {
  const keys = [...keysOf(configSchema, '')]
  const ignored = new Map()
  for (const [path, schema] of keys.filter(([, one]) => IGNORED.has(one))) {
    ignored.set(schema.description, [...(ignored.get(schema.description) ?? []), `\`${path}\``])
  }
  return [
    '## Keys\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|',
    ...keys.filter(([, schema]) => !IGNORED.has(schema)).map(rowOf),
    '\n## OpenEdge keys without an effect\n\n| Keys | Why |\n|---|---|',
    ...[...ignored].map(([why, paths]) => `| ${paths.join(', ')} | ${why} |`),
  ].join('\n')
}

const jsonSchema = {
  $schema: 'http://json-schema.org/draft-07/schema#',
  title: 'hubctl config',
  ...jsonSchemaOf(configSchema),
  patternProperties: { '^x-': { description: 'Not read: a place for YAML anchors.' } },
}
const [handWritten] = readFileSync(join(DOCS, 'configuration.md'), 'utf8').split(MARK)
const files = {
  'hubctl.schema.json': execFileSync(
    join(ROOT, 'node_modules/.bin/biome'),
    ['format', '--stdin-file-path=docs/hubctl.schema.json'],
    { input: `${JSON.stringify(jsonSchema, null, 2)}\n`, cwd: ROOT, encoding: 'utf8' },
  ),
  'configuration.md': `${handWritten}${MARK}\n\n${reference()}\n`,
}
for (const [name, text] of Object.entries(files)) {
  if (!process.argv.includes('--check')) writeFileSync(join(DOCS, name), text)
  else if (readFileSync(join(DOCS, name), 'utf8') !== text) {
    console.error(`docs/${name} is out of date: run node bin/write-config-reference.js`)
    process.exitCode = 1
  }
}
