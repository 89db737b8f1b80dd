import type { z } from 'zod'
import type { LineSink } from '../../pacing/line-sink.js'

/**
 * `operations.ts` adds the type of its table here. Operations call other nodes through the client, so the client
 * cannot import them.
 */
// biome-ignore lint/suspicious/noEmptyInterface: it is filled by declaration merging
export interface OperationRegistry {}

type Operations = OperationRegistry['operations']
type NamesWith<Handler extends string> = {
  [Name in keyof Operations]: Operations[Name] extends Record<Handler, unknown> ? Name : never
}[keyof Operations]

export type CallName = NamesWith<'run'>
export type StreamName = NamesWith<'stream'>
export type InputOf<Name extends keyof Operations> = z.input<Operations[Name]['input']>
export type ResultOf<Name extends CallName> = Operations[Name] extends { run(...args: never[]): infer Result }
  ? Awaited<Result>
  : never
/** A line of a stream, or a row of a list. */
export type StreamLineOf<Name extends StreamName> = Operations[Name] extends {
  stream(context: never, input: never, sink: LineSink<infer Line>): unknown
}
  ? Line
  : never
