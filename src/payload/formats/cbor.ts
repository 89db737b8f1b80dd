import { decode, encode, type TagDecoder, Token, Tokenizer, Type } from 'cborg'
import { bufferOf, MAX_DEPTH, toValue, ValueCounter } from '../value.js'
import type { Codec } from './codec.js'

const CHUNKED_BYTES = 0x5f
const CHUNKED_TEXT = 0x7f
const MAX_BIGNUM_BYTES = 256
const OPTIONS = { useMaps: true, allowBigInt: true, allowIndefinite: true, allowUndefined: true }

/** Stops at the limit on values before they are built, and joins strings that come in chunks, which cborg refuses. */
class BoundedTokenizer extends Tokenizer {
  private readonly counter = new ValueCounter()

  override next(): Token {
    const first = this.data[this._pos]
    if (first !== CHUNKED_BYTES && first !== CHUNKED_TEXT) return this.counted()
    this._pos++
    const type = first === CHUNKED_TEXT ? Type.string : Type.bytes
    const chunks: Buffer[] = []
    for (let chunk = this.counted(); !Type.equals(chunk.type, Type.break); chunk = this.counted()) {
      if (!Type.equals(chunk.type, type)) throw new Error('a chunk of a string has another type')
      chunks.push(Buffer.from(chunk.value))
    }
    return new Token(type, first === CHUNKED_TEXT ? Buffer.concat(chunks).toString() : Buffer.concat(chunks))
  }

  private counted(): Token {
    this.counter.add(0)
    return super.next()
  }
}

function bignumOf(bytes: unknown): bigint {
  if (!(bytes instanceof Uint8Array) || bytes.length > MAX_BIGNUM_BYTES)
    throw new Error(`a bignum is not a string of at most ${MAX_BIGNUM_BYTES} bytes`)
  return BigInt(`0x0${bufferOf(bytes).toString('hex')}`)
}

/** The tags of RFC 8949, section 3.4, that stand for one plain value. */
const KNOWN_TAGS: Record<string, (content: unknown) => unknown> = {
  0: (date) => date,
  1: (seconds) => new Date(Math.round(Number(seconds) * 1000)),
  2: bignumOf,
  3: (bytes) => -1n - bignumOf(bytes),
  55799: (content) => content,
}

/** cborg refuses a tag that has no decoder. Here every tag has one, and an unknown tag shows its number. */
const tags = new Proxy<Record<number, TagDecoder>>(
  {},
  {
    get:
      (_target, tag: string): TagDecoder =>
      (content) =>
        tag in KNOWN_TAGS ? KNOWN_TAGS[tag](content()) : { tag: BigInt(tag), value: content() },
  },
)

export const cbor: Codec = {
  decode(bytes) {
    try {
      return toValue(decode(bytes, { ...OPTIONS, tags, tokenizer: new BoundedTokenizer(bytes, OPTIONS) }))
    } catch (error) {
      // cborg recurses, so very deep nesting overflows the stack before it can be counted.
      if (error instanceof RangeError) throw new Error(`it is nested more than ${MAX_DEPTH} deep`)
      throw new Error((error as Error).message.replace('CBOR decode error: ', ''))
    }
  },
  // cborg sorts a map's keys unless told otherwise.
  encode: (value) => encode(value, { mapSorter: () => 0 }),
}
