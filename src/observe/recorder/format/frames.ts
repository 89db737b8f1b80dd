import { crc32 } from 'node:zlib'

/** The name of the format, and its version. */
export const MAGIC = Buffer.from('hubrec\x00\x01', 'latin1')

const CHECKSUM = 0
const INDEX_SIZE = 4
const TRAFFIC_SIZE = 8
const LAST_TIME = 12
const SETTLED_TIME = 18
const HEAD_BYTES = 24
const TIME_BYTES = 6

/** The compressed parts of a segment file, as far as it is whole. */
export interface Frames {
  index: Buffer[]
  traffic: Buffer[]
  /** The latest time in them, or 0 if there are none. */
  last: number
  /** Up to this time, they also declare all that was left out. */
  settled: number
  /** Where they end in the file. */
  end: number
  /** Whether a frame follows that has its full length, but the wrong checksum. */
  damaged: boolean
}

export function encodeFrame(
  index: Buffer,
  traffic: Buffer,
  { last, settled }: Pick<Frames, 'last' | 'settled'>,
): Buffer {
  const frame = Buffer.concat([Buffer.alloc(HEAD_BYTES), index, traffic])
  frame.writeUInt32LE(index.length, INDEX_SIZE)
  frame.writeUInt32LE(traffic.length, TRAFFIC_SIZE)
  frame.writeUIntLE(last, LAST_TIME, TIME_BYTES)
  frame.writeUIntLE(settled, SETTLED_TIME, TIME_BYTES)
  frame.writeUInt32LE(crc32(frame.subarray(INDEX_SIZE)), CHECKSUM)
  return frame
}

/** Stops at the first frame that is torn or damaged. A file of another format has no frames. */
export function readFrames(file: Buffer): Frames {
  const frames: Frames = { index: [], traffic: [], last: 0, settled: 0, end: 0, damaged: false }
  if (!MAGIC.equals(file.subarray(0, MAGIC.length))) return frames
  frames.end = MAGIC.length
  for (let at = frames.end; at + HEAD_BYTES <= file.length; at = frames.end) {
    const middle = at + HEAD_BYTES + file.readUInt32LE(at + INDEX_SIZE)
    const end = middle + file.readUInt32LE(at + TRAFFIC_SIZE)
    if (end > file.length) break
    frames.damaged = crc32(file.subarray(at + INDEX_SIZE, end)) !== file.readUInt32LE(at + CHECKSUM)
    if (frames.damaged) break
    frames.index.push(file.subarray(at + HEAD_BYTES, middle))
    frames.traffic.push(file.subarray(middle, end))
    frames.last = file.readUIntLE(at + LAST_TIME, TIME_BYTES)
    frames.settled = file.readUIntLE(at + SETTLED_TIME, TIME_BYTES)
    frames.end = end
  }
  return frames
}
