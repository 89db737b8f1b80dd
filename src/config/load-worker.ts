// The thread that `loadInBackground` starts.
import { serialize } from 'node:v8'
import { parentPort, workerData } from 'node:worker_threads'
import { ConfigError, loadConfig } from './load.js'
import type { LoadReply, LoadRequest } from './load-in-background.js'

const ITEMS_PER_PART = 200

/** Splits a list, because deserializing one large value would block the main thread. */
function inParts(items: unknown[]): Uint8Array[] {
  const count = Math.ceil(items.length / ITEMS_PER_PART)
  return Array.from({ length: count }, (_, part) =>
    serialize(items.slice(part * ITEMS_PER_PART, (part + 1) * ITEMS_PER_PART)),
  )
}

function reply({ file, overrides }: LoadRequest): LoadReply {
  try {
    const { config, diagnostics } = loadConfig(file, overrides, true)
    const { principals, routes, ...rest } = config
    return {
      config: { rest, principals: inParts(principals), routes: inParts(routes) },
      diagnostics: inParts(diagnostics),
    }
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error
    return { diagnostics: inParts(error.diagnostics) }
  }
}

// The default limits follow the heap size that the process was started with.
process.execArgv = workerData.execArgv
parentPort?.postMessage(reply(workerData.request))
