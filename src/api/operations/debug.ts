import { freemem } from 'node:os'
import { setTimeout } from 'node:timers/promises'
import { z } from 'zod'
import type { LineSink } from '../../pacing/line-sink.js'
import { UserError } from '../../text/user-error.js'
import { streaming } from '../operation.js'

const MAX_PROFILE_MS = 10 * 60_000
const CHUNK_LENGTH = 64 * 1024
/** A snapshot's graph and its text together take about this many times the heap. */
const SNAPSHOT_FACTOR = 6

/** One piece of the file. The command writes it, because the broker may not see the same folders. */
export interface FileChunk {
  text: string
}

async function* cpuProfile(durationMs: number, signal: AbortSignal): AsyncGenerator<string> {
  const { Session } = await import('node:inspector/promises')
  // A session within the process opens no port.
  const session = new Session()
  session.connect()
  try {
    await session.post('Profiler.enable')
    await session.post('Profiler.start')
    await setTimeout(durationMs, undefined, { signal })
    const text = JSON.stringify((await session.post('Profiler.stop')).profile)
    for (let at = 0; at < text.length; at += CHUNK_LENGTH) yield text.slice(at, at + CHUNK_LENGTH)
  } finally {
    session.disconnect()
  }
}

function requireRoomForSnapshot(): void {
  const needed = SNAPSHOT_FACTOR * process.memoryUsage().heapUsed
  const free = Math.min(freemem(), process.availableMemory())
  if (needed <= free) return
  const mebibytes = (bytes: number): number => Math.round(bytes / 2 ** 20)
  throw new UserError(
    `A snapshot needs about ${mebibytes(needed)} MiB of memory, and ${mebibytes(free)} MiB is free`,
    'Add --force if you accept that the system may end the broker.',
  )
}

async function send(chunks: AsyncIterable<string>, sink: LineSink<FileChunk>): Promise<void> {
  for await (const text of chunks) {
    sink.write({ text })
    await sink.drained()
  }
}

export const debug = {
  'debug.profile': streaming({
    method: 'POST',
    path: '/v1/debug/profile',
    summary: "Profile the broker's CPU time for a while, and send V8's file in pieces. Only on the control socket",
    ownUserOnly: true,
    input: z.strictObject({ durationMs: z.number().positive().max(MAX_PROFILE_MS, 'may be at most 10 minutes') }),
    stream: (_context, { durationMs }, sink: LineSink<FileChunk>) => send(cpuProfile(durationMs, sink.signal), sink),
  }),

  'debug.heap': streaming({
    method: 'POST',
    path: '/v1/debug/heap',
    summary: "Send V8's snapshot of the heap in pieces. The broker stands still meanwhile. Only on the control socket",
    ownUserOnly: true,
    input: z.strictObject({ force: z.boolean().default(false).describe('Even if memory is short.') }),
    async stream({ log }, { force }, sink: LineSink<FileChunk>) {
      if (!force) requireRoomForSnapshot()
      log.warn({}, 'taking a heap snapshot; clients wait until it is done')
      const { getHeapSnapshot } = await import('node:v8')
      await send(getHeapSnapshot().setEncoding('utf8'), sink)
    },
  }),
}
