import { readFileSync, statSync } from 'node:fs'
import { getSystemErrorMap } from 'node:util'
import { decodeText } from '../../text/encoding.js'
import { messageOf, UserError } from '../../text/user-error.js'

const MAX_FILE_MIB = 32

/** "no such file or directory", without the code and call that Node puts around it. */
export function systemCause(error: unknown): string {
  return getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? messageOf(error)
}

/** A UTF-8 file's text, without its byte order mark. The file 0 is standard input. */
export function readTextFile(source: string | 0): string {
  const file = source === 0 ? 'standard input' : source
  let bytes: Buffer
  try {
    // The file may be a pipe. After a stat of a pipe without `bigint`, Node 20's module loader stops following
    // symlinks.
    if (source !== 0 && statSync(file, { bigint: true }).size > MAX_FILE_MIB * 2 ** 20)
      throw new Error(`it is larger than ${MAX_FILE_MIB} MiB`)
    bytes = readFileSync(source)
  } catch (error) {
    throw new UserError(`cannot read ${file}: ${systemCause(error)}`, 'Check the path, and that this user may read it.')
  }
  return decodeText(bytes, file)
}
