import { createReadStream } from 'node:fs'
import { stat } from 'node:fs/promises'
import { pipeline } from 'node:stream'
import { systemCause } from '../config/formats/text-file.js'
import { encodingFault, hasUtf16Mark, refuseCrLineEnds } from '../text/encoding.js'
import { UserError } from '../text/user-error.js'

/** The largest payload that MQTT allows fits in this, as base64. */
const MAX_LINE_BYTES = 384 * 2 ** 20
const NEWLINE = 0x0a

/** Its first and last byte. */
export type FilePart = { start: number; end: number }

/** `-` is standard input. */
export const nameOfFile = (file: string): string => (file === '-' ? 'standard input' : file)

/** Whether the file can be read twice, which a pipe cannot. */
export async function isRereadable(file: string): Promise<boolean> {
  return file !== '-' && (await stat(file).catch(() => undefined))?.isFile() !== false
}

export async function* chunksOf(file: string, part?: FilePart): AsyncGenerator<Buffer> {
  try {
    yield* file === '-' ? process.stdin : createReadStream(file, { start: part?.start, end: part?.end })
  } catch (error) {
    throw new UserError(`Cannot read ${nameOfFile(file)}: ${systemCause(error)}`)
  }
}

/** As `chunksOf`, but a gzip file is unpacked. */
export async function* unpackedChunksOf(file: string, part?: FilePart): AsyncGenerator<Buffer> {
  const chunks = chunksOf(file, part)
  const { value: first = Buffer.alloc(0) } = await chunks.next()
  async function* all(): AsyncGenerator<Buffer> {
    yield first
    yield* chunks
  }
  try {
    if (first[0] !== 0x1f || first[1] !== 0x8b) return yield* all()
    const { createGunzip } = await import('node:zlib')
    yield* pipeline(all, createGunzip({ chunkSize: 64 * 1024 }), () => {})
  } catch (error) {
    if (error instanceof UserError) throw error
    throw new UserError(`Cannot read ${nameOfFile(file)}: it is cut short or damaged`, 'Copy it again, in binary mode.')
  } finally {
    await chunks.return(undefined)
  }
}

/**
 * Yields bytes, because decoding the stream would silently put U+FFFD in a damaged payload. The last line may be empty.
 */
export async function* linesOf(file: string, chunks = chunksOf(file)): AsyncGenerator<Buffer> {
  let pieces: Buffer[] = []
  let pending = 0
  let isFirstLine = true
  for await (const chunk of chunks) {
    if (isFirstLine && pending === 0 && hasUtf16Mark(chunk))
      throw new UserError(`${nameOfFile(file)} is ${encodingFault(chunk)}`, 'Save it as UTF-8.')
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      yield Buffer.concat([...pieces, chunk.subarray(start, end)])
      isFirstLine = false
      pieces = []
      pending = 0
      start = end + 1
    }
    pieces.push(chunk.subarray(start))
    pending += chunk.length - start
    if (pending > MAX_LINE_BYTES) {
      throw new UserError(`Cannot read ${nameOfFile(file)}: it has a line longer than any MQTT message`)
    }
  }
  const last = Buffer.concat(pieces)
  if (isFirstLine) refuseCrLineEnds(last.toString('latin1'), nameOfFile(file))
  yield last
}

/**
 * Returns undefined for a blank line, or a string that says what is wrong. `writer` is the command that makes such
 * files.
 */
export function parseLine(bytes: Buffer, writer: string): object | string | undefined {
  const fault = encodingFault(bytes)
  if (fault !== undefined) return `the line is ${fault}`
  // This also takes off a byte order mark.
  const text = bytes.toString().trim()
  if (text === '') return undefined
  try {
    if (text.startsWith('{')) return JSON.parse(text)
  } catch {
    // Reported below, because the parser's own message would quote the payload.
  }
  if (text.startsWith('[')) return `this is a JSON array, not one object a line as \`${writer}\` writes`
  return `the line is not one whole JSON object, as \`${writer}\` writes them`
}
