export const NO_BYTES: Buffer = Buffer.alloc(0)

/** Up to this length, a loop over 32-bit words is faster than a native call. */
const SHORT_COPY = 256
/** Views of larger buffers are not cached, because the cache would keep those buffers alive. */
const MAX_VIEWED = 8 * 1024 * 1024

const viewed = [NO_BYTES, NO_BYTES, NO_BYTES, NO_BYTES]
const views = viewed.map(newView)
let nextView = 0

function newView(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
}

/**
 * A DataView, for reading four bytes at a time. The fast path uses a few long-lived buffers, so their views are cached.
 */
export function viewOf(bytes: Buffer): DataView {
  for (let index = 0; index < 4; index++) if (viewed[index] === bytes) return views[index]
  return addView(bytes)
}

function addView(bytes: Buffer): DataView {
  const view = newView(bytes)
  if (bytes.length > MAX_VIEWED) return view
  nextView = (nextView + 1) & 3
  viewed[nextView] = bytes
  views[nextView] = view
  return view
}

/** Returns the offset after the copy. The two ranges must not overlap. */
export function copyBytes(
  source: Buffer,
  start: number,
  end: number,
  target: Buffer,
  at: number,
  sourceView?: DataView,
): number {
  const length = end - start
  if (length < 4) for (let index = 0; index < length; index++) target[at + index] = source[start + index]
  else {
    const view = sourceView ?? viewOf(source)
    if (length <= SHORT_COPY) copyWords(view, start, viewOf(target), at, length)
    // Twice as fast as Buffer's `copy`, which makes a native call to get the ArrayBuffer.
    else target.set(new Uint8Array(view.buffer, view.byteOffset + start, length), at)
  }
  return at + length
}

/** `length` is at least 4. */
function copyWords(source: DataView, start: number, target: DataView, at: number, length: number): void {
  const last = length - 4
  let index = 0
  for (; index + 12 < last; index += 16) {
    const from = (start + index) | 0
    const to = (at + index) | 0
    target.setInt32(to, source.getInt32(from, true), true)
    target.setInt32((to + 4) | 0, source.getInt32((from + 4) | 0, true), true)
    target.setInt32((to + 8) | 0, source.getInt32((from + 8) | 0, true), true)
    target.setInt32((to + 12) | 0, source.getInt32((from + 12) | 0, true), true)
  }
  for (; index < last; index += 4) target.setInt32(at + index, source.getInt32(start + index, true), true)
  target.setInt32(at + last, source.getInt32(start + last, true), true)
}

export function writeUint16(target: Buffer, at: number, value: number): number {
  target[at] = value >> 8
  target[at + 1] = value
  return at + 2
}

export function varintSize(value: number): number {
  return value < 0x80 ? 1 : value < 0x4000 ? 2 : value < 0x200000 ? 3 : 4
}

export function writeVarint(target: Buffer, start: number, value: number): number {
  let at = start
  let rest = value
  for (; rest > 0x7f; rest >>>= 7) target[at++] = rest | 0x80
  target[at] = rest
  return at + 1
}
