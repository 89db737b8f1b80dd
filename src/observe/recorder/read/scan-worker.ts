import { getPriority, setPriority } from 'node:os'
import { parentPort } from 'node:worker_threads'
import { messageOf } from '../../../text/user-error.js'
import { Recording } from './recording.js'
import type { ScanReply, ScanRequest } from './scan-thread.js'

/** Traffic comes first, also on a single core. Elsewhere than on Linux, this would slow the whole process. */
if (process.platform === 'linux') setPriority(Math.max(getPriority(), 10))

/** Each question has a port of its own. A message on it asks for the next batch, and closing it ends the search. */
parentPort?.on('message', ({ snapshot, question, port }: ScanRequest) => {
  const closed = new AbortController()
  const recording = new Recording(snapshot)
  const batches: AsyncGenerator<object[]> =
    'past' in question
      ? recording.past(question.past, closed.signal)
      : recording.summary(question.summary, closed.signal)
  const next = async (): Promise<ScanReply> => {
    for (let step = await batches.next(); !step.done; step = await batches.next()) {
      // JSON is parsed faster than a structured clone.
      if (step.value.length > 0) return { lines: JSON.stringify(step.value) }
    }
    return {}
  }
  let replies = Promise.resolve()
  port.once('close', () => closed.abort())
  port.on('message', () => {
    replies = replies
      .then(next)
      .catch((error): ScanReply => ({ failure: messageOf(error) }))
      .then((reply) => port.postMessage(reply))
  })
})
