import { once } from 'node:events'
import { createRequire } from 'node:module'
import { deserialize } from 'node:v8'
import { Worker } from 'node:worker_threads'
import { Slices } from '../pacing/slices.js'
import type { Config } from './config.js'
import { ConfigError, type Diagnostic, type LoadedConfig, type Overrides } from './load.js'

export interface LoadRequest {
  file: string | undefined
  overrides: Overrides | undefined
}

/** The worker's reply. Long lists are serialized in parts. `config` is unset if the file has errors. */
export interface LoadReply {
  config?: { rest: Omit<Config, 'principals' | 'routes'>; principals: Uint8Array[]; routes: Uint8Array[] }
  diagnostics: Uint8Array[]
}

/** `loadConfig` for a reload. Parsing and checking a large file takes seconds, so it runs in a worker thread. */
export async function loadInBackground(request: LoadRequest): Promise<LoadedConfig> {
  // Resolved through package.json, because a worker needs the built file even when this module runs from source.
  const script = createRequire(import.meta.url).resolve('#load-worker')
  // The options of a program that embeds the broker, such as --import, are not meant for this thread.
  const worker = new Worker(script, { workerData: { request, execArgv: process.execArgv }, execArgv: [] })
  const [reply] = (await once(worker, 'message')) as [LoadReply]
  const slices = new Slices()
  const join = async <Item>(parts: Uint8Array[]): Promise<Item[]> => {
    const items: Item[] = []
    await slices.each(parts, (part) => items.push(...deserialize(part)))
    return items
  }
  const diagnostics = await join<Diagnostic>(reply.diagnostics)
  if (reply.config === undefined) throw new ConfigError(diagnostics)
  const { rest, principals, routes } = reply.config
  return { config: { ...rest, principals: await join(principals), routes: await join(routes) }, diagnostics }
}
