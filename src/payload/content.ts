import type { Value } from './value.js'

/** What decoding adds to a message. The bytes stay as they were. */
export interface Decoding {
  /** The format that was used, or tried. */
  format?: string
  compression?: 'gzip'
  decoded?: Value
  /** Why there is no `decoded`. */
  decodeError?: string
}

/** A message as the API and traces give it. */
export interface Decodable extends Decoding {
  topic: string
  /** ISO 8601. It picks the Sparkplug birth that was in force. */
  time?: string
  size: number
  /** `preview` replaces it if only the start is known. */
  payload?: string
  preview?: string
  encoding?: 'base64'
  retain?: boolean
  outcome?: string
  properties?: { contentType?: string }
}

/** One payload for a plugin's decoder, with its bytes in base64. */
export interface PluginRequest {
  format: string
  topic: string
  payload: string
}

/** Plugins live in the broker, which may be another process. The answers are in the order of the requests. */
export type PluginDecoders = (requests: PluginRequest[]) => Promise<Pick<Decoding, 'decoded' | 'decodeError'>[]>
