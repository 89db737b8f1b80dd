import type { Writable } from 'node:stream'
import { chalkStderr } from 'chalk'
import { type Logger, pino } from 'pino'
import type { Log, LogMethod } from '../../broker/ports/log.js'
import type { LoggerConfig } from '../../config/config.js'
import { printable } from '../../text/printable.js'
import { messageOf } from '../../text/user-error.js'
import { LogDeduplicator } from './log-deduplicator.js'
import { LogFile } from './log-file.js'
import { describeRecord, type LogRecord } from './log-text.js'

type LogLevel = LoggerConfig['level']

export interface LogLine {
  level: LogLevel
  /** ISO 8601, in UTC. */
  time: string
  /** The message and its fields, escaped, with no colour or line end. */
  text: string
}

/** A topic or client id can be 64 KiB long. */
export const MAX_TEXT_LENGTH = 2000
/** Console lines are dropped while this many bytes are still unread. */
export const MAX_CONSOLE_BACKLOG = 1024 * 1024
const LEVEL_COLOURS = { debug: 'gray', info: 'green', warn: 'yellow', error: 'red' } as const
const SECRETS = ['password', 'token', '*.password', '*.token']
/** A field of one of these names would replace the line's own. */
const RESERVED = new Set(['level', 'time', 'msg'])

const ignore = (): void => {}

export class HubLog implements Log {
  readonly debug = this.method('debug')
  readonly info = this.method('info')
  readonly warn = this.method('warn')
  readonly error = this.method('error')

  private readonly logger: Logger
  private readonly deduplicator = new LogDeduplicator((level, fields, message) => this.logger[level](fields, message))
  private readonly listeners = new Set<(line: LogLine) => void>()
  private file?: LogFile
  private closingFiles: Promise<unknown> = Promise.resolve()
  private linesLost = 0
  private consoleOn = true
  private notifying = false

  constructor(
    private config: LoggerConfig,
    private readonly terminal: Writable,
  ) {
    this.file = this.openFile(config)
    const options = {
      level: config.level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level: string) => ({ level }) },
      serializers: { error: pino.stdSerializers.err },
      redact: SECRETS,
    }
    this.logger = pino(options, { write: (json) => this.output(json) })
    // Without a listener, the error of a closed pipe would end the process.
    terminal.off('error', ignore).on('error', ignore)
  }

  /** Applies every `logger` key and reopens the file. If it throws, nothing has changed. */
  reload(config: LoggerConfig): void {
    this.replaceFile(this.openFile(config))
    this.config = config
    this.logger.level = config.level
  }

  /** Switches the console off while a full-screen view has the terminal. */
  setConsole(on: boolean): void {
    this.consoleOn = on
  }

  /** Returns a function that stops listening. Lines that a listener logs are written, but not passed to listeners. */
  onLine(listener: (line: LogLine) => void): () => void {
    this.listeners.add(listener)
    return () => this.listeners.delete(listener)
  }

  async close(): Promise<void> {
    this.listeners.clear()
    this.deduplicator.flush()
    this.replaceFile(undefined)
    await this.closingFiles
  }

  private method(level: LogLevel): LogMethod {
    return (fields, message) => {
      if (!this.logger.isLevelEnabled(level)) return
      // Debug lines are never deduplicated: whoever enables them wants every one.
      if (level === 'debug') this.logger.debug(sanitised(fields), shortened(message))
      else this.deduplicator.add(level, sanitised(fields), shortened(message))
    }
  }

  private openFile(config: LoggerConfig): LogFile | undefined {
    if (config.path === undefined) return undefined
    const onCleanupError = (error: unknown): void => this.warn({ why: messageOf(error) }, 'cannot tidy old log files')
    return new LogFile(config.path, config, onCleanupError, this.file)
  }

  private replaceFile(file: LogFile | undefined): void {
    this.closingFiles = Promise.allSettled([this.closingFiles, this.file?.close()])
    this.file = file
  }

  private output(json: string): void {
    const record: LogRecord = JSON.parse(json)
    const line = { level: record.level, time: record.time, text: describeRecord(record) }
    if (this.file) this.toFile(this.file, this.format(record, line.text, false))
    if (this.config.console || !this.file) this.toConsole(this.format(record, line.text, true))
    this.notify(line)
  }

  private format(record: LogRecord, text: string, forConsole: boolean): string {
    // JSON leaves some control characters as they are. `printable` writes them as JSON escapes.
    if (this.config.format === 'json') return `${printable(JSON.stringify(record))}\n`
    const level = record.level.toUpperCase().padEnd(5)
    if (!forConsole) return `${record.time} ${level} ${text}\n`
    return `${chalkStderr.dim(record.time)} ${chalkStderr[LEVEL_COLOURS[record.level]](level)} ${text}\n`
  }

  private toFile(file: LogFile, line: string): void {
    try {
      if (this.linesLost > 0) {
        // The failed write may have left half a line.
        file.write(`\n${this.notice('the log file can be written again', { lost: this.linesLost }, false)}`)
        this.linesLost = 0
      }
      file.write(line)
    } catch (error) {
      if (this.linesLost++ > 0) return
      this.toConsole(this.notice('cannot write the log file', { path: this.config.path, why: messageOf(error) }, true))
    }
  }

  /** A line about the log itself, which bypasses the logger because that is what failed. */
  private notice(msg: string, fields: Record<string, unknown>, forConsole: boolean): string {
    const record: LogRecord = { level: 'error', time: new Date().toISOString(), ...fields, msg }
    return this.format(record, describeRecord(record), forConsole)
  }

  private toConsole(line: string): void {
    const { terminal } = this
    if (this.consoleOn && terminal.writable && terminal.writableLength < MAX_CONSOLE_BACKLOG) terminal.write(line)
  }

  private notify(line: LogLine): void {
    if (this.notifying) return
    this.notifying = true
    try {
      for (const listener of this.listeners) listener(line)
    } finally {
      this.notifying = false
    }
  }
}

/** Throws a UserError if `logger.path` cannot be written. */
export function createLog(config: LoggerConfig, terminal: Writable = process.stderr): HubLog {
  return new HubLog(config, terminal)
}

function shortened(text: string): string {
  return text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH)}…` : text
}

function sanitised(fields: Record<string, unknown>): Record<string, unknown> {
  const result: Record<string, unknown> = {}
  for (const name in fields) {
    const value = fields[name]
    result[RESERVED.has(name) ? `_${name}` : name] = typeof value === 'string' ? shortened(value) : value
  }
  return result
}
