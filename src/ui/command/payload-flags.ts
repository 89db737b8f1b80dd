import { Flags } from '@oclif/core'
import type { ApiClient } from '../../api/client/client.js'
import type { Decodable, PluginRequest } from '../../payload/content.js'
import { type DecoderOptions, PayloadDecoder } from '../../payload/decoder.js'
import { readProtoFile } from '../../payload/formats/proto-file.js'
import { type BuiltInFormat, FORMATS, type FormatChoice, isBuiltIn, statedFormat } from '../../payload/rules.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { checkUsage, UsageError } from './usage.js'

/** The API limits the size of a request. */
const REQUEST_BYTES = 64 * 1024
const NAMES = Object.keys(FORMATS).join(', ')
const helpGroup = 'PAYLOAD'

const schemaFlags = {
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
function formatOf({ decode, schema, type }: DecodeChoice): FormatChoice | undefined {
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

/** A decoder with a broker's rules, and its births for these topics over the last `since` ms. */
export async function brokerDecoder(
  api: ApiClient,
  flags: DecodeChoice,
  wanted: { filters?: string[]; since: number },
): Promise<PayloadDecoder> {
  const decoder = new PayloadDecoder(await decoderOptions(flags, api))
  for await (const line of api.stream('payloads.context', wanted)) if (line.type !== 'live') decoder.learn(line)
  return decoder
}

/** Decodes messages that a broker holds, such as retained ones. */
export async function decodeHeld(api: ApiClient, flags: DecodeChoice, messages: Decodable[]): Promise<void> {
  const oldest = messages.reduce((first, { time = '' }) => Math.min(first, Date.parse(time) || first), Date.now())
  const filters = messages.length === 1 ? [messages[0].topic] : undefined
  const decoder = await brokerDecoder(api, flags, { filters, since: Date.now() - oldest })
  await decoder.decodeAll(messages)
}

/** For a subscriber: a decoder that has its broker's rules and births, and learns new births until the signal aborts. */
export async function followingDecoder(
  api: ApiClient | undefined,
  flags: DecodeChoice,
  requested: string[],
  signal: AbortSignal,
): Promise<PayloadDecoder> {
  const decoder = new PayloadDecoder(await decoderOptions(flags, api))
  if (api === undefined) return decoder
  const filters = requested
    .map(parseRequestedFilter)
    .flatMap((parsed) => (typeof parsed === 'string' ? [] : parsed.filter))
  await new Promise<void>((ready) => {
    const follow = async (): Promise<void> => {
      for await (const line of api.stream('payloads.context', { filters, follow: true }, signal))
        line.type === 'live' ? ready() : decoder.learn(line)
    }
    // If the broker goes away, the subscriber says so.
    follow().then(ready, () => ready())
  })
  return decoder
}

export const encodeFlags = {
  encode: Flags.string({
    helpGroup,
    helpValue: 'FORMAT',
    options: Object.keys(FORMATS),
    summary: 'Take the payload as JSON, and send it in this format',
  }),
  gzip: Flags.boolean({ helpGroup, summary: 'Compress the payload' }),
  ...schemaFlags,
}

/** What `pub` does to each payload. Protobuf without `--schema` takes the schema of the broker's rule for the topic. */
export async function encoderFor(
  topic: string,
  { encode, gzip, ...schema }: Omit<DecodeChoice, 'decode'> & { encode?: string; gzip: boolean },
  broker: () => Promise<ApiClient | undefined>,
): Promise<(input: Buffer | string, label: string) => Buffer | string> {
  let choice = formatOf({ ...schema, decode: encode })
  if (choice === undefined && !gzip) return (input) => input
  if (choice?.format === 'protobuf') {
    const [line] = (await (await broker())?.all('payloads.context', { filters: [topic] })) ?? []
    if (line?.type === 'formats') choice = statedFormat(topic, line.rules, choice)
  }
  const { createEncoder } = await import('../../payload/encoder.js')
  return createEncoder({ format: (choice?.format ?? 'text') as BuiltInFormat, schema: choice?.schema, gzip })
}
