import { once } from 'node:events'
import { createRequire } from 'node:module'
import { availableParallelism, totalmem } from 'node:os'
import { Worker } from 'node:worker_threads'
import { type HashRequest, MAX_HASH_BYTES, type SlowHash } from './slow-hash.js'

/** An idle thread ends after this long, which returns its memory. */
const IDLE_MS = 5000

const idle = new Map<Worker, NodeJS.Timeout>()

/** How many slow hashes to run at once: one on each core but the event loop's, as far as the memory allows. */
export function spareThreads(): number {
  const memory = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY)
  return Math.max(1, Math.min(availableParallelism() - 1, Math.floor(memory / (2 * MAX_HASH_BYTES))))
}

function takeThread(): Worker {
  for (const [worker, timer] of idle) {
    clearTimeout(timer)
    idle.delete(worker)
    worker.ref()
    return worker
  }
  // Resolved through package.json, because a worker needs the built file even when this module runs from source.
  return new Worker(createRequire(import.meta.url).resolve('#hash-worker'), { execArgv: [] })
}

/**
 * Runs a slow hash on a thread of its own, which leaves Node's thread pool to the disk. The caller keeps to
 * `spareThreads` at a time.
 */
export async function deriveInThread(hash: SlowHash, password: Buffer): Promise<Buffer> {
  const worker = takeThread()
  // Copied, because posting a view would send all of the buffer behind it.
  const request: HashRequest = {
    hash: { ...hash, salt: Uint8Array.from(hash.salt) },
    password: Uint8Array.from(password),
  }
  worker.postMessage(request)
  const [derived] = await once(worker, 'message')
  const end = (): void => {
    idle.delete(worker)
    void worker.terminate()
  }
  worker.unref()
  idle.set(worker, setTimeout(end, IDLE_MS).unref())
  return Buffer.from(derived)
}
