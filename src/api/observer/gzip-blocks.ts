import { open } from 'node:fs/promises'
import { promisify } from 'node:util'
import { gzip } from 'node:zlib'
import type { TimeRange } from '../../observe/source/event-source.js'
import { UserError } from '../../text/user-error.js'

// A gzip file may have many members, each with an extra field in its header (RFC 1952). Here that field gives the
// member's size and the times of its lines, so that a reader can skip it. Any other program sees one plain gzip file.

const GZIP_HEADER_BYTES = 10
const FLAGS_AT = 3
const HAS_EXTRA = 4
/** The extra field's length, then one subfield: its id, "hc", and its length. Three doubles follow. */
const EXTRA_START = Buffer.of(28, 0, 0x68, 0x63, 24, 0)
const NUMBERS_AT = GZIP_HEADER_BYTES + EXTRA_START.length
const HEADER_BYTES = NUMBERS_AT + 24

/** The first and last byte in the file. */
export interface Block extends TimeRange {
  start: number
  end: number
}

/** Text without events has times of 0. */
export async function packBlock(text: string, { since, until } = { since: 0, until: 0 }): Promise<Buffer> {
  const packed = await promisify(gzip)(text)
  const block = Buffer.concat([
    packed.subarray(0, GZIP_HEADER_BYTES),
    EXTRA_START,
    Buffer.alloc(24),
    packed.subarray(GZIP_HEADER_BYTES),
  ])
  block[FLAGS_AT] |= HAS_EXTRA
  for (const [index, number] of [block.length, since, until].entries())
    block.writeDoubleLE(number, NUMBERS_AT + 8 * index)
  return block
}

/** Undefined if the file has no blocks, as after it was unpacked. */
export async function listBlocks(file: string): Promise<Block[] | undefined> {
  const handle = await open(file)
  try {
    const { size } = await handle.stat()
    const blocks: Block[] = []
    for (let start = 0; start < size; ) {
      const { buffer } = await handle.read(Buffer.alloc(HEADER_BYTES), 0, HEADER_BYTES, start)
      const isBlock = EXTRA_START.equals(buffer.subarray(GZIP_HEADER_BYTES, NUMBERS_AT))
      if (!isBlock && start === 0) return undefined
      const [length, since, until] = [0, 1, 2].map((index) => buffer.readDoubleLE(NUMBERS_AT + 8 * index))
      if (!isBlock || !Number.isInteger(length) || length < HEADER_BYTES || start + length > size)
        throw new UserError(`Cannot read ${file}: it is cut short or damaged`, 'Copy it again, in binary mode.')
      blocks.push({ start, end: start + length - 1, since, until })
      start += length
    }
    return blocks
  } finally {
    await handle.close()
  }
}
