import { Flags } from '@oclif/core'
import type { ApiClient } from '../../api/client/client.js'
import type { Decodable, PluginRequest } from '../../payload/content.js'
import { type DecoderOptions, PayloadDecoder } from '../../payload/decoder.js'
import { readProtoFile } from '../../payload/formats/proto-file.js'
import { FORMATS, type FormatChoice, isBuiltIn } from '../../payload/rules.js'
import { checkUsage, UsageError } from './usage.js'

/** The API limits the size of a request. */
const REQUEST_BYTES = 64 * 1024
const NAMES = Object.keys(FORMATS).join(', ')
const helpGroup = 'PAYLOAD'

export const schemaFlags = {
  schema: Flags.string({ helpGroup, helpValue: 'FILE', summary: 'The .proto file of protobuf payloads' }),
  type: Flags.string({
    helpGroup,
    helpValue: 'NAME',
    summary: "The payload's message, if the schema has several",
    dependsOn: ['schema'],
  }),
}

export const decodeFlags = {
  decode: Flags.string({
    helpGroup,
    helpValue: 'FORMAT',
    summary: `Decode every payload as ${NAMES}, a plugin's format, or none`,
  }),
  ...schemaFlags,
}

export interface DecodeChoice {
  decode?: string
  schema?: string
  type?: string
}

/** `--schema` alone means protobuf. */
export function formatOf({ decode, schema, type }: DecodeChoice): FormatChoice | undefined {
  if (schema === undefined) return decode === undefined ? undefined : { format: decode }
  if (decode !== undefined && decode !== 'protobuf') throw new UsageError('Only the format protobuf takes --schema')
  return { format: 'protobuf', schema: checkUsage(() => readProtoFile(schema, type), '--schema') }
}

/** `api` is the broker whose plugins may decode, if there is one. */
export async function decoderOptions(flags: DecodeChoice, api: ApiClient | undefined): Promise<DecoderOptions> {
  const forced = formatOf(flags)
  const format = forced?.format ?? 'none'
  if (format !== 'none' && !isBuiltIn(format)) {
    const plugins = (await api?.call('plugins.list', {}).catch(() => [])) ?? []
    const names = plugins.flatMap(({ decoders = [] }) => decoders)
    if (!names.includes(format))
      throw new UsageError(`--decode: there is no format ${format}`, `Use ${[NAMES, ...names].join(', ')} or none.`)
  }
  return { forced, plugins: api && ((requests) => askPlugins(api, requests)) }
}

async function askPlugins(
  api: ApiClient,
  requests: PluginRequest[],
): ReturnType<NonNullable<DecoderOptions['plugins']>> {
  const answers = []
  for (let start = 0, end = 0; start < requests.length; start = end) {
    for (let bytes = 0; end < requests.length && bytes < REQUEST_BYTES; end++)
      bytes += JSON.stringify(requests[end]).length
    answers.push(...(await api.call('payloads.decode', { payloads: requests.slice(start, end) })))
  }
  return answers
}

/** Decodes messages that a broker holds, such as retained or queued ones, by its rules and births. */
export async function decodeHeld(api: ApiClient, flags: DecodeChoice, messages: Decodable[]): Promise<void> {
  const decoder = new PayloadDecoder(await decoderOptions(flags, api))
  const oldest = messages.reduce((first, { time = '' }) => Math.min(first, Date.parse(time) || first), Date.now())
  const filters = messages.length === 1 ? [messages[0].topic] : undefined
  for await (const line of api.stream('payloads.context', { filters, since: Date.now() - oldest }))
    if (line.type !== 'live') decoder.learn(line)
  await decoder.decodeAll(messages)
}
