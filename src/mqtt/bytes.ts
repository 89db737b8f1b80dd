export const NO_BYTES: Buffer = Buffer.alloc(0)

/** Below this a loop beats the call into the runtime. */
const SHORT_COPY = 24

/** Returns the offset after the copy. Short copies, and those within one buffer, make no view. */
export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): number {
  const length = end - start
  if (length <= SHORT_COPY) for (let index = 0; index < length; index++) target[at + index] = source[start + index]
  else if (source === target) target.copyWithin(at, start, end)
  else source.copy(target, at, start, end)
  return at + length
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
