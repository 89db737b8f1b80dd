// Packets by hand, for what mqtt-packet would refuse or reorder. A part is a byte, text, a Buffer or a list of parts.

export function bytes(...parts) {
  return Buffer.concat(parts.flat(9).map((part) => (typeof part === 'number' ? Buffer.of(part) : Buffer.from(part))))
}

export const uint16 = (value) => [value >> 8, value & 0xff]
export const uint32 = (value) => [uint16(value >>> 16), uint16(value & 0xffff)]
const varint = (value) => (value < 0x80 ? [value] : [(value & 0x7f) | 0x80, varint(value >> 7)])

/** A string or binary field. */
export const field = (...parts) => bytes(uint16(bytes(parts).length), parts)

/** A property block. */
export const block = (...parts) => bytes(varint(bytes(parts).length), parts)

export const packet = (header, ...parts) => bytes(header, block(parts))

export const userProperty = (name, value) => [0x26, field(name), field(value)]
