import { open, rm } from 'node:fs/promises'
import { resolve } from 'node:path'
import type { FileChunk } from '../../api/operations/debug.js'
import { systemCause } from '../../config/formats/text-file.js'
import { UserError } from '../../text/user-error.js'

/** Such as `hubctl-20270102T031500Z.cpuprofile`. Chrome's developer tools go by the extension. */
export const debugFileName = (extension: string): string =>
  `hubctl-${new Date().toISOString().replace(/[-:]|\.\d+/g, '')}.${extension}`

/** Writes a new file that only this user can read, and leaves none behind if it fails or is interrupted. */
export async function saveDebugFile(
  file: string,
  ask: (signal: AbortSignal) => AsyncIterable<FileChunk[]>,
): Promise<{ file: string; bytes: number }> {
  const cannotWrite = (error: NodeJS.ErrnoException): never => {
    if (error.code === 'EEXIST') throw new UserError(`${file} exists already`, 'Name another file.')
    throw new UserError(`Cannot write ${file}: ${systemCause(error)}`)
  }
  const handle = await open(file, 'wx', 0o600).catch(cannotWrite)
  const interrupt = new AbortController()
  process.once('SIGINT', () => interrupt.abort(new UserError('Interrupted, so nothing was written')))
  try {
    for await (const chunks of ask(interrupt.signal))
      await handle.appendFile(chunks.map(({ text }) => text).join('')).catch(cannotWrite)
    interrupt.signal.throwIfAborted()
    return { file: resolve(file), bytes: (await handle.stat()).size }
  } catch (error) {
    await rm(file)
    throw error
  } finally {
    await handle.close()
  }
}
