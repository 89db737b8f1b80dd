import { covers } from '../topics/filter.js'
import type { ProtoSchema } from './formats/proto-file.js'
import { isHostState, parseSparkplugTopic } from './sparkplug/topic.js'

/** The built-in formats, with the names that messages use for them. */
export const FORMATS = {
  json: 'JSON',
  text: 'text',
  cbor: 'CBOR',
  msgpack: 'MessagePack',
  protobuf: 'protobuf',
  sparkplug: 'Sparkplug B',
}
export type BuiltInFormat = keyof typeof FORMATS

export const isBuiltIn = (format: string): format is BuiltInFormat => Object.hasOwn(FORMATS, format)

/** A built-in format, or the name of a plugin's decoder. */
export interface FormatChoice {
  format: string
  schema?: ProtoSchema
}

/** An entry of the config's `payloads`, with its schema read. */
export interface PayloadRule extends FormatChoice {
  topic: string
}

const CONTENT_TYPE = /^\s*application\/(?:x-|vnd\.(?:google\.)?|[^;]*\+)?(json|cbor|msgpack|protobuf)\s*(?:;|$)/i
const SPARKPLUG = { format: 'sparkplug' }
const JSON_FORMAT = { format: 'json' }

/** What a flag or a rule says of a topic. The first rule that matches decides. */
export function statedFormat(topic: string, rules: PayloadRule[], forced?: FormatChoice): FormatChoice | undefined {
  const rule = rules.find((each) => covers(each.topic, topic))
  // `--decode protobuf` alone still uses the rule's schema.
  const stated = forced && (forced.schema || forced.format !== rule?.format) ? forced : rule
  return stated?.format === 'sparkplug' && isHostState(topic) ? JSON_FORMAT : stated
}

/** What the message itself says. Sparkplug is protobuf too, and tells more. */
export function impliedFormat(topic: string, contentType: string | undefined): FormatChoice | undefined {
  const format = contentType === undefined ? undefined : CONTENT_TYPE.exec(contentType)?.[1].toLowerCase()
  if ((format ?? 'protobuf') === 'protobuf' && parseSparkplugTopic(topic)) return SPARKPLUG
  return format === undefined ? undefined : { format }
}
