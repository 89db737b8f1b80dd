import type { z } from 'zod'
import type { Hub } from '../hub.js'

export interface Route<Input extends z.ZodObject> {
  method: 'GET' | 'POST' | 'DELETE'
  /** `{name}` stands for that field of the input. The other fields come from the query or the JSON body. */
  path: string
  summary: string
  input: Input
}

/** Where a stream's lines go. */
export interface LineSink<Line> {
  /** Never throws or blocks. The line is serialised at once, and leaves with the others of its turn. */
  write(line: Line): void
  /** The reader is behind: wait for `drained`, or skip lines. */
  readonly congested: boolean
  /** Roughly the bytes that wait for the reader. */
  readonly waiting: number
  /** Also resolves once `signal` aborts. */
  drained(): Promise<void>
  /** Aborts when the reader leaves or the broker stops. */
  readonly signal: AbortSignal
  /** Resolves when `signal` aborts. */
  readonly closed: Promise<void>
}

export interface Page<Row> {
  /** How many match, on all pages. */
  total: number
  offset: number
  items: Row[]
}

export interface ResultOperation<Input extends z.ZodObject, Result> extends Route<Input> {
  /** Answers without a token. */
  open?: true
  /** With this, the result is a string that is sent as it is. */
  contentType?: string
  run(hub: Hub, input: z.output<Input>, signal: AbortSignal): Result | Promise<Result>
}

export interface StreamOperation<Input extends z.ZodObject, Line> extends Route<Input> {
  /** The stream ends when this resolves. */
  stream(hub: Hub, input: z.output<Input>, sink: LineSink<Line>): Promise<void>
}

export type Operation = Route<z.ZodObject> &
  Partial<ResultOperation<z.ZodObject, unknown> & StreamOperation<z.ZodObject, unknown>>

/** An operation that answers once. */
export const operation = <Input extends z.ZodObject, Result>(
  definition: ResultOperation<Input, Result>,
): ResultOperation<Input, Result> => definition

/** An operation that answers with one JSON value a line. */
export const streaming = <Input extends z.ZodObject, Line>(
  definition: StreamOperation<Input, Line>,
): StreamOperation<Input, Line> => definition
