import { NO_BYTES } from './bytes.js'
import { PACKET_NAMES } from './packet.js'
import { ProtocolFault, Reason } from './reasons.js'
import { stringFault } from './utf8.js'

/** One packet in a buffer, and a cursor over its fields. Reusable. */
export class Frame {
  bytes: Buffer = NO_BYTES
  /** The first byte: type and flags. */
  header = 0
  start = 0
  end = 0
  /** The next byte to read. */
  at = 0
  /** The offset of the last field that was read. */
  private fieldAt = 0

  /** Reads the fixed header, if all of it lies before `limit`. The packet may still end past `limit`. */
  open(bytes: Buffer, start: number, limit: number): boolean {
    if (start + 1 >= limit) return false
    this.bytes = bytes
    this.header = bytes[start]
    this.start = start
    let at = start + 2
    let length = bytes[start + 1]
    if (length > 0x7f) {
      this.at = start + 1
      length = this.partialVarint('remaining length', limit)
      if (length < 0) return false
      at = this.at
    }
    this.at = at
    this.end = at + length
    return true
  }

  fail(field: string, rule: string, reason: number = Reason.malformedPacket, at: number = this.fieldAt): never {
    const packet = PACKET_NAMES[this.header >> 4]
    throw new ProtocolFault(reason, `${packet}: the ${field} at byte ${at - this.start} ${rule}`)
  }

  failHeader(rule: string, reason: number = Reason.malformedPacket): never {
    this.fail('fixed header', rule, reason, this.start)
  }

  /** Skips a field and returns its offset. */
  take(field: string, length: number): number {
    const { at } = this
    this.fieldAt = at
    if (at + length > this.end) this.fail(field, 'runs past the end')
    this.at = at + length
    return at
  }

  byte(field: string): number {
    return this.bytes[this.take(field, 1)]
  }

  uint16(field: string): number {
    const at = this.take(field, 2)
    return (this.bytes[at] << 8) | this.bytes[at + 1]
  }

  uint32(field: string): number {
    return this.bytes.readUInt32BE(this.take(field, 4))
  }

  varint(field: string): number {
    const value = this.partialVarint(field, this.end)
    if (value < 0) this.fail(field, 'runs past the end')
    return value
  }

  packetId(): number {
    const id = this.uint16('packet id')
    if (id === 0) this.fail('packet id', 'is 0', Reason.protocolError) // [MQTT-2.2.1-3]
    return id
  }

  /** Skips length-prefixed bytes and returns their offset. */
  binary(field: string): number {
    return this.take(field, this.uint16(field))
  }

  /** Like `binary`, but also checks that the bytes are a valid MQTT string. */
  utf8(field: string): number {
    const start = this.binary(field)
    const fault = stringFault(this.bytes, start, this.at)
    if (fault !== undefined) this.fail(field, fault)
    return start
  }

  text(field: string): string {
    const start = this.utf8(field)
    return this.bytes.toString('utf8', start, this.at)
  }

  finish(): void {
    if (this.at < this.end) this.fail('data', 'follows the last field', Reason.malformedPacket, this.at)
  }

  /** Returns -1 if the number is incomplete at `limit`. */
  private partialVarint(field: string, limit: number): number {
    this.fieldAt = this.at
    let value = 0
    for (let shift = 0; shift < 28; shift += 7) {
      if (this.at >= limit) return -1
      const byte = this.bytes[this.at++]
      value |= (byte & 0x7f) << shift
      if (byte === 0 && shift > 0) this.fail(field, 'is not in its shortest form') // [MQTT-1.5.5-1]
      if (byte < 0x80) return value
    }
    this.fail(field, 'is longer than four bytes')
  }
}
