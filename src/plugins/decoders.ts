import { Slices } from '../pacing/slices.js'
import type { PluginDecoders, PluginRequest } from '../payload/content.js'
import { toValue } from '../payload/value.js'
import { describeThrown } from './hook.js'
import type { Decoder } from './types.js'

/** Runs plugins' decoders in slices. One that throws gives the reason for its payload alone. */
export async function runDecoders(
  requests: PluginRequest[],
  find: (format: string) => Decoder | undefined,
): ReturnType<PluginDecoders> {
  const answers: Awaited<ReturnType<PluginDecoders>> = []
  await new Slices().each(requests, ({ format, topic, payload }) => {
    try {
      const decoder = find(format)
      if (decoder === undefined) return void answers.push({ decodeError: 'no loaded plugin has that decoder' })
      const value = decoder(Buffer.from(payload, 'base64'), topic)
      if (!(value instanceof Promise)) return void answers.push({ decoded: toValue(value) })
      value.catch(() => {})
      answers.push({ decodeError: 'a decoder must not return a promise' })
    } catch (error) {
      answers.push({ decodeError: describeThrown(error) })
    }
  })
  return answers
}
