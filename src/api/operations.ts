import type { z } from 'zod'
import type { LineSink } from '../pacing/line-sink.js'
import { noInput } from './fields.js'
import { describeApi } from './openapi.js'
import { type Operation, operation } from './operation.js'
import { bridges } from './operations/bridges.js'
import { broker } from './operations/broker.js'
import { clients } from './operations/clients.js'
import { cluster } from './operations/cluster.js'
import { clusterBackup } from './operations/cluster-backup.js'
import { deadLetters } from './operations/dead-letters.js'
import { inspect } from './operations/inspect.js'
import { listeners } from './operations/listeners.js'
import { monitoring } from './operations/monitoring.js'
import { plugins } from './operations/plugins.js'
import { retained } from './operations/retained.js'
import { sessions } from './operations/sessions.js'
import { subscriptions } from './operations/subscriptions.js'
import { topics } from './operations/topics.js'
import { trie } from './operations/trie.js'
import { trieMatch } from './operations/trie-match.js'

/** Every operation, by name. The server's routes, the client's types and the OpenAPI description follow from this. */
export const operations = {
  ...broker,
  ...clients,
  ...sessions,
  ...subscriptions,
  ...trie,
  ...trieMatch,
  ...topics,
  ...retained,
  ...deadLetters,
  ...listeners,
  ...inspect,
  ...monitoring,
  ...plugins,
  ...bridges,
  ...cluster,
  ...clusterBackup,
  openapi: operation({
    method: 'GET',
    path: '/v1/openapi.json',
    summary: 'This API, described in OpenAPI 3.1',
    input: noInput,
    run: (): object => describeApi(operations),
  }),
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
