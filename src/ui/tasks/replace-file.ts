import { type FileHandle, open, rename, rm, stat } from 'node:fs/promises'
import { systemCause } from '../../config/formats/text-file.js'
import { UserError } from '../../text/user-error.js'

/** Writes a file that only this user can read. An existing one is replaced only once the new one is complete. */
export async function replaceFile<Result>(
  file: string,
  write: (handle: FileHandle) => Promise<Result>,
  notPlainFix?: string,
): Promise<Result> {
  const partial = `${file}.${process.pid}.partial`
  try {
    const existing = await stat(file).catch(() => undefined)
    if (existing?.isFile() === false) throw new UserError(`${file} is not a plain file`, notPlainFix)
    const handle = await open(partial, 'wx', 0o600)
    const result = await write(handle)
      .then((written) => handle.sync().then(() => written))
      .finally(() => handle.close())
    await rename(partial, file)
    return result
  } catch (error) {
    await rm(partial, { force: true }).catch(() => {})
    throw error instanceof UserError ? error : new UserError(`Cannot write ${file}: ${systemCause(error)}`)
  }
}
