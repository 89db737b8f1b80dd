import { isUtf8 } from 'node:buffer'
import { BoundedCache } from '../pacing/bounded-cache.js'
import { isoTime } from '../text/phrases.js'
import { messageOf } from '../text/user-error.js'
import { loadCodec } from './codecs.js'
import type { Decodable, PluginDecoders, PluginRequest } from './content.js'
import type { Codec } from './formats/codec.js'
import { expand, isGzip } from './formats/compression.js'
import { valueOfText } from './formats/json.js'
import {
  type BuiltInFormat,
  FORMATS,
  type FormatChoice,
  impliedFormat,
  isBuiltIn,
  type PayloadRule,
  statedFormat,
} from './rules.js'
import { Births, type SparkplugLine } from './sparkplug/births.js'
import type { Definitions } from './sparkplug/decode.js'
import { ownerName, parseSparkplugTopic } from './sparkplug/topic.js'
import { MAX_BYTES, type Value } from './value.js'

/** How gzip's header, and CBOR's tag for "this is CBOR", begin in base64. Neither is valid text. */
const GZIP_START = 'H4sI'
const CBOR_START = '2dn3'
const MAX_REASON_LENGTH = 200

/** What a source tells its readers before any message, so that they can decode. */
export type ContextLine = SparkplugLine | { type: 'formats'; rules: PayloadRule[] }

export interface DecoderOptions {
  /** `--decode`: this format for every payload. `none` decodes nothing. */
  forced?: FormatChoice
  plugins?: PluginDecoders
}

/** Stands in for a schema that cannot be used, such as one from a damaged bundle. */
function brokenCodec(error: unknown): Pick<Codec, 'decode'> {
  return {
    decode() {
      throw error
    },
  }
}

/** The one decoding layer. It adds the fields of `Decoding` to messages, and never throws for what a payload holds. */
export class PayloadDecoder {
  private rules: PayloadRule[] = []
  private stated = new BoundedCache<string, FormatChoice | null>()
  private readonly codecs = new Map<unknown, Pick<Codec, 'decode'>>()
  /** From the source's log, which has only each topic's latest, and from the messages themselves. */
  private readonly births = new Births()
  private readonly passedBirths = new Births()
  private readonly definitions = new WeakMap<SparkplugLine, Definitions | undefined>()
  private sparkplug: typeof import('./sparkplug/decode.js') | undefined

  constructor(private readonly options: DecoderOptions = {}) {}

  learn(line: ContextLine): void {
    if (line.type === 'sparkplug') this.births.add(line)
    else {
      this.rules = line.rules
      this.stated = new BoundedCache()
    }
  }

  /** Decodes in place and in order, so that a birth among the messages serves those after it. */
  async decodeAll(messages: Iterable<Decodable>): Promise<void> {
    const forPlugins = new Map<Decodable, PluginRequest>()
    for (const message of messages) {
      const choice = this.choose(message)
      if (choice && this.mustLoad(choice)) await this.load(choice)
      this.attempt(message, choice, forPlugins)
    }
    if (forPlugins.size > 0) await this.askPlugins(forPlugins)
  }

  /** For a caller that cannot wait. Returns false if the message needs a plugin, or a library that is not loaded. */
  decodeNow(message: Decodable): boolean {
    const choice = this.choose(message)
    if (choice && this.mustLoad(choice)) return false
    const forPlugins = new Map<Decodable, PluginRequest>()
    this.attempt(message, choice, forPlugins)
    return forPlugins.size === 0
  }

  /** Loads every library, for `decodeNow`. */
  async loadAll(): Promise<void> {
    const choices = [...Object.keys(FORMATS).map((format) => ({ format })), ...this.rules, this.options.forced]
    for (const choice of choices) if (choice && this.mustLoad(choice)) await this.load(choice)
  }

  private mustLoad({ format, schema }: FormatChoice): boolean {
    return isBuiltIn(format) && !this.codecs.has(schema ?? format)
  }

  private async load({ format, schema }: FormatChoice): Promise<void> {
    if (format === 'sparkplug') this.sparkplug = await import('./sparkplug/decode.js')
    this.codecs.set(schema ?? format, await loadCodec(format as BuiltInFormat, schema).catch(brokenCodec))
  }

  private attempt(
    message: Decodable,
    choice: FormatChoice | undefined,
    forPlugins: Map<Decodable, PluginRequest>,
  ): void {
    if (choice === undefined && !(message.encoding && (message.payload ?? message.preview)?.startsWith(GZIP_START)))
      return
    try {
      this.decode(message, choice, forPlugins)
    } catch (error) {
      const name = choice && (isBuiltIn(choice.format) ? FORMATS[choice.format] : choice.format)
      message.decodeError = `not decoded as ${name ?? 'gzip'}: ${messageOf(error).slice(0, MAX_REASON_LENGTH)}`
    }
  }

  private choose(message: Decodable): FormatChoice | undefined {
    const { forced } = this.options
    const { topic, encoding, payload } = message
    let stated = forced || this.rules.length > 0 ? this.stated.get(topic) : null
    if (stated === undefined) {
      stated = statedFormat(topic, this.rules, forced) ?? null
      this.stated.set(topic, stated)
    }
    // A saved trace was decoded with a config that may not be here.
    if (message.decoded !== undefined && forced === undefined) return undefined
    if (message.format !== undefined)
      message.format = message.compression = message.decoded = message.decodeError = undefined
    const choice = stated ?? impliedFormat(topic, message.properties?.contentType)
    return choice ?? (encoding && payload?.startsWith(CBOR_START) ? { format: 'cbor' } : undefined)
  }

  private decode(
    message: Decodable,
    choice: FormatChoice | undefined,
    forPlugins: Map<Decodable, PluginRequest>,
  ): void {
    const { topic, size, payload, encoding } = message
    if (choice?.format === 'none' || message.decoded !== undefined) return
    // An empty payload has no value, except as a protobuf message whose fields are all zero.
    if (size === 0 && (message.retain || choice?.schema === undefined)) return
    if (choice) message.format = choice.format
    if (size > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES / 2 ** 20} MiB`)
    let bytes = payload === undefined ? this.wholeBirth(message) : Buffer.from(payload, encoding)
    if (isGzip(bytes)) {
      message.compression = 'gzip'
      bytes = expand(bytes)
    }
    if (choice === undefined) {
      if (!isUtf8(bytes)) throw new Error('the bytes inside have no known format; give one with --decode')
      const text = bytes.toString()
      message.decoded = valueOfText(text)
      message.format = message.decoded === text ? 'text' : 'json'
    } else if (choice.format === 'sparkplug') message.decoded = this.decodeSparkplug(message, bytes)
    else if (isBuiltIn(choice.format)) message.decoded = this.codecs.get(choice.schema ?? choice.format)?.decode(bytes)
    else forPlugins.set(message, { format: choice.format, topic, payload: bytes.toString('base64') })
  }

  /** For a payload that was cut. Only births are kept whole elsewhere. */
  private wholeBirth(message: Decodable): Buffer {
    const { topic, time, size, preview } = message
    const parsed = parseSparkplugTopic(topic)
    const birth = parsed?.kind === 'BIRTH' ? this.births.find(ownerName(parsed), time) : undefined
    const bytes = birth && birth.at === time ? Buffer.from(birth.payload, 'base64') : undefined
    if (bytes?.length === size) return bytes
    // An earlier birth must not stand in for this one.
    if (parsed?.kind === 'BIRTH' && birth?.at !== time) this.noteBirth(message, Buffer.alloc(0))
    throw new Error(preview ? 'only its start was kept' : 'it was not kept')
  }

  private decodeSparkplug(message: Decodable, bytes: Buffer): Value {
    const { topic, time } = message
    const { decodeSparkplug } = this.sparkplug as NonNullable<typeof this.sparkplug>
    const parsed = parseSparkplugTopic(topic)
    if (parsed?.kind !== 'BIRTH') return decodeSparkplug(bytes, parsed && this.definitionsOf(ownerName(parsed), time))
    this.noteBirth(message, bytes)
    return decodeSparkplug(bytes)
  }

  private noteBirth({ topic, time = isoTime(Date.now()), outcome }: Decodable, bytes: Buffer): void {
    if (outcome !== 'denied')
      this.passedBirths.add({ type: 'sparkplug', at: time, topic, payload: bytes.toString('base64') })
  }

  private definitionsOf(owner: string, time: string | undefined): Definitions | undefined {
    const { decodeSparkplug, Definitions } = this.sparkplug as NonNullable<typeof this.sparkplug>
    const [logged, passed] = [this.births.find(owner, time), this.passedBirths.find(owner, time)]
    const birth = logged && !(passed && passed.at >= logged.at) ? logged : passed
    if (birth === undefined) return undefined
    if (!this.definitions.has(birth)) {
      const bytes = Buffer.from(birth.payload, 'base64')
      try {
        this.definitions.set(birth, new Definitions(decodeSparkplug(isGzip(bytes) ? expand(bytes) : bytes).metrics))
      } catch {
        // A damaged birth defines nothing. Its own line gives the reason.
        this.definitions.set(birth, undefined)
      }
    }
    return this.definitions.get(birth)
  }

  private async askPlugins(requests: Map<Decodable, PluginRequest>): Promise<void> {
    const { plugins = () => Promise.reject(new Error("a plugin's decoder needs its running broker")) } = this.options
    const answers = await plugins([...requests.values()]).catch((error: unknown) =>
      Array.from(requests, () => ({ decoded: undefined, decodeError: messageOf(error) })),
    )
    for (const [index, message] of [...requests.keys()].entries()) {
      const { decoded, decodeError } = answers[index]
      if (decodeError === undefined) message.decoded = decoded
      else message.decodeError = `not decoded as ${message.format}: ${decodeError.slice(0, MAX_REASON_LENGTH)}`
    }
  }
}
