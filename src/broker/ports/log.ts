/** Fields come first, as in pino. The logger escapes client text and folds repeats. */
export type LogMethod = (fields: Record<string, unknown>, message: string) => void

export interface Log {
  debug: LogMethod
  info: LogMethod
  warn: LogMethod
  error: LogMethod
}
