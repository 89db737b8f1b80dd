import { UserError } from '../text/user-error.js'

export type Severity = 'error' | 'warning' | 'note'
export type KeyPath = (string | number)[]

export interface Position {
  line: number
  column: number
}

/** One finding about a config. It never holds a password. */
export interface Diagnostic extends Partial<Position> {
  severity: Severity
  file?: string
  /** Such as `principals[0].password`. */
  key?: string
  message: string
  fix?: string
}

export interface Validation {
  file: string
  valid: boolean
  diagnostics: Diagnostic[]
}

/** `FILE:LINE:COLUMN`, or as much of it as is known. */
export function placeOf({ file, line, column }: Diagnostic): string {
  return [file, line, column].filter((part) => part !== undefined).join(':')
}

export function gravestFirst(diagnostics: Diagnostic[]): Diagnostic[] {
  return ['error', 'warning', 'note'].flatMap((kind) => diagnostics.filter(({ severity }) => severity === kind))
}

export function causeOf({ key, message }: Diagnostic): string {
  return key ? `${key}: ${message}` : message
}

/** A config with at least one error. The message lists the errors; `diagnostics` has the warnings and notes too. */
export class ConfigError extends UserError {
  constructor(readonly diagnostics: Diagnostic[]) {
    const errors = diagnostics.filter(({ severity }) => severity === 'error')
    const lines = errors.map((error) => [placeOf(error), causeOf(error)].filter(Boolean).join(': '))
    super(lines.join('\n'), errors.length === 1 ? errors[0].fix : undefined)
  }
}

/** Finds the position in the file of a value or, with `part: 'key'`, of its key. */
export type Locate = (path: KeyPath, part?: 'key') => Position | undefined

/** Collects the diagnostics of every check. */
export class Report {
  readonly diagnostics: Diagnostic[] = []
  locate: Locate = () => undefined
  private readonly failedPaths = new Set<string>()
  private readonly flags = new Set<string | number>()

  constructor(private readonly file?: string) {}

  error(path: KeyPath, message: string, fix?: string): void {
    this.add('error', path, message, fix, this.locate(path))
  }

  warning(path: KeyPath, message: string, fix?: string): void {
    this.add('warning', path, message, fix, this.locate(path))
  }

  /** Returns the work's result. If the work throws a UserError, reports that as an error at this path. */
  attempt<Result>(path: KeyPath, work: () => Result): Result | undefined {
    try {
      return work()
    } catch (error) {
      if (!(error instanceof UserError)) throw error
      this.error(path, error.message, error.fix)
      return undefined
    }
  }

  add(severity: Severity, path: KeyPath, message: string, fix?: string, position?: Position): void {
    const place = this.isFlag(path)
      ? { key: `--${path[0]}` }
      : { file: this.file, ...position, key: keyOf(path) || undefined }
    this.diagnostics.push({ severity, ...place, message, fix })
    if (severity === 'error') this.markFailed(path)
  }

  /** Reports later diagnostics for this key against the command-line flag of the same name. */
  replaceWithFlag(key: string): void {
    this.flags.add(key)
  }

  private isFlag(path: KeyPath): boolean {
    return this.flags.has(path[0])
  }

  markFailed(path: KeyPath): void {
    for (let length = 0; length <= path.length; length++) this.failedPaths.add(keyOf(path.slice(0, length)))
  }

  /**
   * Whether there is an error at or under this path. An invalid value is left out of the settings, so check this before
   * reporting it as missing.
   */
  failed(...path: KeyPath): boolean {
    return this.failedPaths.has(keyOf(path))
  }

  /** "line 7", or the key where there is no file. */
  where(path: KeyPath): string {
    if (this.isFlag(path)) return `--${path[0]}`
    const line = this.locate(path)?.line
    return line === undefined ? keyOf(path) : `line ${line}`
  }

  inFileOrder(): Diagnostic[] {
    return this.diagnostics.toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0) || (a.column ?? 0) - (b.column ?? 0))
  }
}

function keyOf(path: KeyPath): string {
  return path.map((step, index) => (typeof step === 'number' ? `[${step}]` : index ? `.${step}` : step)).join('')
}
