import type { LoggerConfig } from '../../config/config.js'
import { printable } from '../../text/printable.js'

/** One line of the log, as its JSON form has it. */
export interface LogRecord {
  level: LoggerConfig['level']
  /** ISO 8601, in UTC. */
  time: string
  msg: string
  [field: string]: unknown
}

/** The message and its `name=value` fields, on one line that is safe for a terminal. */
export function describeRecord({ level: _level, time: _time, msg, ...fields }: LogRecord): string {
  const pairs = Object.entries(fields).map(([name, value]) => `${name}=${quoted(value)}`)
  return printable([msg, ...pairs].join(' '))
}

/** Quotes whatever could pass for another field. */
function quoted(value: unknown): string {
  return typeof value === 'string' && /^[^\s"=\\]+$/.test(value) ? value : JSON.stringify(value)
}
