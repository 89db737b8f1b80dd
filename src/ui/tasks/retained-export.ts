import type { ApiClient } from '../../api/client/client.js'
import { jsonLine } from '../command/command.js'
import { withProgress } from '../command/progress.js'
import { formatCount } from '../layout/format.js'
import { replaceFile } from './replace-file.js'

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
