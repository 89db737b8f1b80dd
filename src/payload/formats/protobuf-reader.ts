import protobuf, { type Long } from 'protobufjs'
import { ValueCounter } from '../value.js'

/** protobufjs builds a whole message before it returns, so the limit on values is applied as it reads. */
export class BoundedReader extends protobuf.BufferReader {
  private readonly fields = new ValueCounter()
  /** In a packed array these have no tag, and each byte can become an object. */
  private readonly longs = new ValueCounter()

  override tag(): number {
    this.fields.add(0)
    return super.tag()
  }

  override int64(): Long {
    this.longs.add(0)
    return super.int64()
  }

  override uint64(): Long {
    this.longs.add(0)
    return super.uint64()
  }

  override sint64(): Long {
    this.longs.add(0)
    return super.sint64()
  }
}
