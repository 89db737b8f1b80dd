import type { LoggerConfig } from '../../config/config.js'

type LogLevel = LoggerConfig['level']
type LogFields = Record<string, unknown>
export type WriteLine = (level: LogLevel, fields: LogFields, message: string) => void

export const DEDUP_WINDOW_MS = 10_000
/** The most lines per window that share a message but differ in their fields, such as the client. */
export const MAX_SIMILAR = 50
/** The most lines of one level per window. This also bounds the deduplicator's memory. */
export const MAX_PER_LEVEL = 500

interface Repeat {
  fields: LogFields
  count: number
}

interface Similar {
  /** The lines written, by their fields. */
  written: Map<string, Repeat>
  omitted: number
}

interface LevelCounts {
  messages: Map<string, Similar>
  written: number
  omitted: number
}

/** Writes the first occurrence of each line, counts repeats, and writes the counts when the window ends. */
export class LogDeduplicator {
  private tallies = new Map<LogLevel, LevelCounts>()
  private timer?: NodeJS.Timeout

  constructor(private readonly write: WriteLine) {}

  add(level: LogLevel, fields: LogFields, message: string): void {
    this.timer ??= setTimeout(() => this.flush(), DEDUP_WINDOW_MS).unref()
    const tally = this.tallies.get(level) ?? { messages: new Map<string, Similar>(), written: 0, omitted: 0 }
    this.tallies.set(level, tally)
    const known = tally.messages.get(message)
    const identity = identityOf(fields)
    const repeat = known?.written.get(identity)
    if (repeat) repeat.count++
    else if (known && known.written.size >= MAX_SIMILAR) known.omitted++
    else if (tally.written >= MAX_PER_LEVEL) tally.omitted++
    else {
      const similar = known ?? { written: new Map<string, Repeat>(), omitted: 0 }
      tally.messages.set(message, similar)
      similar.written.set(identity, { fields, count: 0 })
      tally.written++
      this.write(level, fields, message)
    }
  }

  flush(): void {
    clearTimeout(this.timer)
    this.timer = undefined
    const { tallies } = this
    this.tallies = new Map()
    for (const [level, tally] of tallies) {
      for (const [message, { written, omitted }] of tally.messages) {
        for (const { fields, count } of written.values()) {
          if (count > 0) this.write(level, { ...fields, repeated: count }, message)
        }
        if (omitted > 0) this.write(level, { similar: omitted }, message)
      }
      if (tally.omitted > 0) this.write(level, { omitted: tally.omitted }, 'too many lines to log')
    }
  }
}

/** Ignores ports, because a client that reconnects has a new port each time. */
function identityOf(fields: LogFields): string {
  let identity = ''
  for (const name in fields) {
    const value = fields[name]
    if (name === 'port' || value === undefined) continue
    identity += `${name}=${name === 'address' ? String(value).replace(/(?<=\.\d+|\]):\d+$/, '') : textOf(value)}\0`
  }
  return identity
}

function textOf(value: unknown): string {
  if (typeof value !== 'object' || value instanceof Error) return String(value)
  try {
    return JSON.stringify(value)
  } catch {
    return 'circular'
  }
}
