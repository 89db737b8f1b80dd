import type { z } from 'zod'
import type { LineSink, Operation } from './operation.js'
import { bridges } from './operations/bridges.js'
import { broker } from './operations/broker.js'
import { cluster } from './operations/cluster.js'
import { inspect } from './operations/inspect.js'
import { operate } from './operations/operate.js'

/** Every operation, by name. The server's routes, the client's types and the OpenAPI description follow from this. */
export const operations = {
  ...broker,
  ...inspect,
  ...operate,
  ...bridges,
  ...cluster,
} satisfies Record<string, Operation>

type Operations = typeof operations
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
export type LineOf<Name extends StreamName> = Operations[Name] extends {
  stream(hub: never, input: never, sink: LineSink<infer Line>): unknown
}
  ? Line
  : never
