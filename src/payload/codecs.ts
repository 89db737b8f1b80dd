import type { Codec } from './formats/codec.js'
import { json, text } from './formats/json.js'
import type { ProtoSchema } from './formats/proto-file.js'
import type { BuiltInFormat } from './rules.js'

/** Loads a format's library when it is first needed. */
export async function loadCodec(format: BuiltInFormat, schema?: ProtoSchema): Promise<Codec> {
  switch (format) {
    case 'json':
      return json
    case 'text':
      return text
    case 'cbor':
      return (await import('./formats/cbor.js')).cbor
    case 'msgpack':
      return (await import('./formats/msgpack.js')).msgpack
    case 'protobuf':
      if (schema === undefined) return (await import('./formats/protobuf-numbers.js')).protobufByNumbers
      return (await import('./formats/protobuf.js')).protobufWith(schema.descriptor, schema.type)
    case 'sparkplug':
      return {
        decode: (await import('./sparkplug/decode.js')).decodeSparkplug,
        encode: (await import('./sparkplug/encode.js')).encodeSparkplug,
      }
  }
}
