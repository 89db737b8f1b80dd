import { gzipSync } from 'node:zlib'
import { messageOf, UserError } from '../text/user-error.js'
import { loadCodec } from './codecs.js'
import { json, parseJson } from './formats/json.js'
import type { ProtoSchema } from './formats/proto-file.js'
import { type BuiltInFormat, FORMATS } from './rules.js'
import { bufferOf, MAX_BYTES } from './value.js'

export interface Encoding {
  format: BuiltInFormat
  schema?: ProtoSchema
  gzip: boolean
}

/** Returns the function that turns JSON into a payload. It throws a UserError that names the input by its `label`. */
export async function createEncoder({
  format,
  schema,
  gzip,
}: Encoding): Promise<(input: Buffer | string, label: string) => Buffer> {
  const codec = await loadCodec(format, schema)
  const encode = (input: Buffer, label: string): Buffer => {
    if (format === 'text') return input
    if (input.length > MAX_BYTES) throw new UserError(`Cannot encode ${label}: it is over ${MAX_BYTES / 2 ** 20} MiB`)
    let step = 'read as JSON'
    try {
      // This checks the encoding and the limits.
      json.decode(input)
      step = `encoded as ${FORMATS[format]}`
      return bufferOf(codec.encode(parseJson(input.toString())))
    } catch (error) {
      throw new UserError(`${label[0].toUpperCase()}${label.slice(1)} cannot be ${step}: ${messageOf(error)}`)
    }
  }
  return (input, label) => {
    const bytes = encode(Buffer.from(input), label)
    return gzip ? gzipSync(bytes) : bytes
  }
}
