import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import fc from 'fast-check'
import { ConfigError, parseConfig } from '../../src/config/load.js'
import { tempFolder } from '../support/cli.js'

/** The SHA-256 of `test`. */
export const TEST_HASH = '9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08'
export const SEEDED = { seed: 20, numRuns: 500 }

export const configOf = (yaml) => parseConfig(yaml, 'hub.yml').config

/** The diagnostics of YAML text, or of an object written as JSON, whether or not it loads. */
export function diagnose(source, overrides) {
  try {
    return parseConfig(typeof source === 'string' ? source : JSON.stringify(source), 'hub.yml', overrides).diagnostics
  } catch (error) {
    if (error instanceof ConfigError) return error.diagnostics
    throw error
  }
}

export const findings = (source, overrides) =>
  diagnose(source, overrides).map(({ severity, key, message }) => `${severity} ${key ?? '-'}: ${message}`)

/** Writes files into a new folder, and gives a function from their names to their paths. */
export function writeFiles(files) {
  const folder = tempFolder()
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), text)
  }
  return (name = '') => join(folder, name)
}

/** A valid filter of up to three of these levels and perhaps a last `#`. */
export const filterOf = (...levels) =>
  fc
    .tuple(fc.array(fc.constantFrom(...levels), { maxLength: 3 }), fc.boolean())
    .map(([start, rest]) => [...start, ...(rest ? ['#'] : [])].join('/') || '#')

/** Every topic of up to `depth` of these levels. */
export function allTopics(levels, depth) {
  return depth === 1
    ? levels
    : [...levels, ...allTopics(levels, depth - 1).flatMap((t) => levels.map((l) => `${t}/${l}`))]
}

/** The text with a few pieces cut out and others put in. */
export const mutationsOf = (text, pieces) =>
  fc
    .array(fc.tuple(fc.nat(text.length), fc.nat(8), fc.constantFrom('', ...pieces)), { minLength: 1, maxLength: 4 })
    .map((edits) => edits.reduce((now, [at, cut, piece]) => now.slice(0, at) + piece + now.slice(at + cut), text))
