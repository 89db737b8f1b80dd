import type { ApiClient } from '../../api/client/client.js'
import { linesOf, nameOfFile, parseLine } from '../../client/json-lines.js'
import { UserError } from '../../text/user-error.js'
import { jsonLine } from '../command/command.js'
import { withProgress } from '../command/progress.js'
import { formatCount, plural } from '../layout/format.js'
import { replaceFile } from './replace-file.js'

/** The size of one request: small enough for the broker to parse between messages. */
const BATCH_MESSAGES = 1000
const BATCH_BYTES = 256 * 1024

/** Returns how many it wrote. */
export function exportRetained(
  api: ApiClient,
  filter: string | undefined,
  write: (text: string) => Promise<void>,
): Promise<number> {
  return withProgress(async (show) => {
    let count = 0
    for await (const messages of api.batches('retained.export', { filter })) {
      await write(messages.map(({ id, replays, size, ...kept }) => `${jsonLine({ ...kept, retain: true })}\n`).join(''))
      count += messages.length
      show(`Exported ${formatCount(count)}`)
    }
    return count
  })
}

export const exportToFile = (api: ApiClient, filter: string | undefined, file: string): Promise<number> =>
  replaceFile(
    file,
    (handle) => exportRetained(api, filter, (text) => handle.writeFile(text)),
    'Leave out --output, and redirect.',
  )

/** Stops at the first bad line, with those before it stored. */
export function importRetained(
  api: ApiClient,
  file: string,
  dryRun: boolean,
): Promise<{ imported: number; expired: number }> {
  const total = { imported: 0, expired: 0 }
  let batch: { line: number; message: unknown }[] = []
  let batchBytes = 0

  function stopAt(line: number, why: string): never {
    const done =
      dryRun || total.imported === 0 ? 'Nothing was' : `The ${plural(total.imported, 'message')} before it got`
    throw new UserError(`${nameOfFile(file)}:${line}: ${why}`, `${done} imported. Fix the line and import again.`)
  }

  async function send(): Promise<void> {
    const messages = batch.map(({ message }) => message)
    const { imported, expired, refused } = await api.call('retained.import', { messages, dryRun }).catch((error) => {
      // Only a single oversized line can make a request too large, and it is sent alone.
      if (error.status === 413) stopAt(batch[0].line, 'the message is larger than message.length.max allows')
      throw error
    })
    total.imported += imported
    total.expired += expired
    if (refused) stopAt(batch[refused.index].line, refused.why)
    batch = []
    batchBytes = 0
  }

  return withProgress(async (show) => {
    let line = 0
    for await (const bytes of linesOf(file)) {
      line++
      const message = parseLine(bytes, 'retained export')
      if (message === undefined) continue
      if (typeof message === 'string' || batch.length === BATCH_MESSAGES || batchBytes + bytes.length > BATCH_BYTES) {
        await send()
        show(`Read ${plural(line, 'line')}`)
      }
      if (typeof message === 'string') stopAt(line, message)
      batch.push({ line, message })
      batchBytes += bytes.length
    }
    await send()
    return total
  })
}
