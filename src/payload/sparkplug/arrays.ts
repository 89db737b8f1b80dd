import { doubleValue, floatValue, integerValue, type Value, type ValueCounter } from '../value.js'

// Sparkplug packs an array into bytes: numbers little-endian, booleans as a count and bits, strings with a 0 after each.

/** By the type of the items: their size, and the name of their accessors on a DataView. */
const NUMBERS = {
  Int8: [1, 'Int8'],
  Int16: [2, 'Int16'],
  Int32: [4, 'Int32'],
  Int64: [8, 'BigInt64'],
  UInt8: [1, 'Uint8'],
  UInt16: [2, 'Uint16'],
  UInt32: [4, 'Uint32'],
  UInt64: [8, 'BigUint64'],
  Float: [4, 'Float32'],
  Double: [8, 'Float64'],
  DateTime: [8, 'BigInt64'],
} as const
const COUNT_BYTES = 4

export function unpackArray(itemType: string, bytes: Buffer, counter: ValueCounter): Value[] {
  const arrayOf = (length: number, item: (index: number) => Value): Value[] => {
    counter.add(0, length)
    return Array.from({ length }, (_, index) => item(index))
  }
  if (itemType === 'String') {
    const texts = bytes.length === 0 ? [] : bytes.toString().replace(/\0$/, '').split('\0')
    return arrayOf(texts.length, (index) => texts[index])
  }
  if (itemType === 'Boolean') {
    if (bytes.length < COUNT_BYTES || bytes.readUInt32LE() > 8 * (bytes.length - COUNT_BYTES))
      throw new Error('a BooleanArray is shorter than its count')
    return arrayOf(bytes.readUInt32LE(), (index) => (bytes[COUNT_BYTES + (index >> 3)] & (0x80 >> (index & 7))) !== 0)
  }
  const [size, accessor] = NUMBERS[itemType as keyof typeof NUMBERS]
  if (bytes.length % size !== 0) throw new Error(`an array of ${itemType} has ${bytes.length} bytes`)
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  return arrayOf(bytes.length / size, (index) => {
    const item = view[`get${accessor}`](index * size, true)
    return typeof item === 'bigint' ? integerValue(item) : itemType === 'Float' ? floatValue(item) : doubleValue(item)
  })
}

/** The items must be of the right type and range. */
export function packArray(itemType: string, items: (string | number | bigint | boolean)[]): Buffer {
  if (itemType === 'String') return Buffer.from(items.map((item) => `${item}\0`).join(''))
  if (itemType === 'Boolean') {
    const bytes = Buffer.alloc(COUNT_BYTES + Math.ceil(items.length / 8))
    bytes.writeUInt32LE(items.length)
    for (const [index, item] of items.entries()) if (item) bytes[COUNT_BYTES + (index >> 3)] |= 0x80 >> (index & 7)
    return bytes
  }
  const [size, accessor] = NUMBERS[itemType as keyof typeof NUMBERS]
  const view = new DataView(new ArrayBuffer(size * items.length))
  for (const [index, item] of items.entries())
    view[`set${accessor}`](index * size, (accessor.startsWith('Big') ? item : Number(item)) as never, true)
  return Buffer.from(view.buffer)
}
