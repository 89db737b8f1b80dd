import type { z } from 'zod'
import type { TokenScope } from '../config/config.js'
import type { LineSink } from '../pacing/line-sink.js'
import type { ApiContext } from './context.js'

export interface OperationBase<Input extends z.ZodObject> {
  method: 'GET' | 'POST' | 'DELETE'
  /** `{name}` stands for that field of the input. The other fields come from the query or the JSON body. */
  path: string
  summary: string
  input: Input
  /** The narrowest token that may call it. By default `read` for GET, and otherwise `admin`. */
  tokenScope?: TokenScope
  /** Only for the user who runs the broker, on its control socket: not over HTTP, nor from another node. */
  ownUserOnly?: true
  /** In a cluster: returns the handlers to use instead of `run` and `stream` when other nodes are involved. */
  across?(context: ApiContext, call: Call): CallHandlers | undefined | Promise<CallHandlers | undefined>
  /** This node's part of a cluster-wide answer, if that differs from its ordinary answer. */
  part?(context: ApiContext, input: z.output<Input>, sink: LineSink<unknown>): Promise<void>
}

/** One request for an operation. */
export interface Call {
  name: string
  operation: Operation
  /** `given` is the raw input, for relaying to another node. `input` is the validated form. */
  given: Record<string, unknown>
  input: Record<string, unknown>
  signal: AbortSignal
}

export interface CallHandlers<Context = ApiContext> {
  run?(context: Context, input: Call['input'], signal: AbortSignal): unknown
  stream?(context: Context, input: Call['input'], sink: LineSink<unknown>): Promise<void>
}

export interface Page<Row> {
  /** How many match, on all pages. */
  total: number
  offset: number
  items: Row[]
  /** In a cluster-wide list: the nodes whose rows are missing. */
  unanswered?: string[]
}

export interface ResultOperation<Input extends z.ZodObject, Result> extends OperationBase<Input> {
  /** Answers without a token. */
  open?: true
  /** With this, the result is a string that is sent as it is. */
  contentType?: string
  run(context: ApiContext, input: z.output<Input>, signal: AbortSignal): Result | Promise<Result>
}

export interface StreamOperation<Input extends z.ZodObject, Line> extends OperationBase<Input> {
  /** The stream ends when this resolves. */
  stream(context: ApiContext, input: z.output<Input>, sink: LineSink<Line>): Promise<void>
}

export type Operation = OperationBase<z.ZodObject> &
  Partial<ResultOperation<z.ZodObject, unknown> & StreamOperation<z.ZodObject, unknown>>

export const tokenScopeOf = ({ tokenScope, method }: Operation): TokenScope =>
  tokenScope ?? (method === 'GET' ? 'read' : 'admin')

/** An operation that answers once. */
export const operation = <Input extends z.ZodObject, Result>(
  definition: ResultOperation<Input, Result>,
): ResultOperation<Input, Result> => definition

/** An operation that answers with one JSON value a line. */
export const streaming = <Input extends z.ZodObject, Line>(
  definition: StreamOperation<Input, Line>,
): StreamOperation<Input, Line> => definition
