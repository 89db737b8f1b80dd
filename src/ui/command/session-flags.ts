import { Flags, type Interfaces } from '@oclif/core'
import type { ConnectOptions } from '../../client/mqtt-client.js'
import { NEVER_EXPIRES } from '../../mqtt/packet.js'
import { printable } from '../../text/printable.js'
import { topicFault } from '../../topics/topic.js'
import { clientIdFlag, qosFlag } from './client-command.js'
import { durationFlag } from './duration-flag.js'
import { UsageError } from './usage.js'

const helpGroup = 'SESSION'
const MAX_UINT16 = 0xffff
const ofWill = { helpGroup, dependsOn: ['will-topic'] }

/** What `pub` and `sub` put in their CONNECT. */
export const sessionFlags = {
  'client-id': clientIdFlag,
  'session-expiry': durationFlag({
    helpGroup,
    dependsOn: ['client-id'],
    summary: 'Resume the session of --client-id, and keep it this long afterwards',
  }),
  keepalive: durationFlag({ helpGroup, char: 'k', summary: 'The keepalive, or 0 for none (default: 60s)' }),
  'will-topic': Flags.string({
    helpGroup,
    helpValue: 'TOPIC',
    summary: 'Where the broker publishes a will if the connection breaks',
  }),
  'will-payload': Flags.string({ ...ofWill, helpValue: 'TEXT', summary: "The will's payload (default: empty)" }),
  'will-qos': qosFlag({ ...ofWill, char: undefined, summary: "The will's QoS (default: 0)" }),
  'will-retain': Flags.boolean({ ...ofWill, summary: 'Retain the will' }),
}

type SessionFlags = Interfaces.InferredFlags<typeof sessionFlags>

const wholeSeconds = (ms: number | undefined): number | undefined => ms && Math.ceil(ms / 1000)

export function connectOptionsOf(flags: Omit<SessionFlags, 'json'>): ConnectOptions {
  const [keepalive, expiry] = [flags.keepalive, flags['session-expiry']].map(wholeSeconds)
  if ((keepalive ?? 0) > MAX_UINT16) throw new UsageError(`--keepalive may be ${MAX_UINT16}s at most`)
  const keepFor = expiry && Math.min(expiry, NEVER_EXPIRES)
  return { clientId: flags['client-id'], keepalive, keepFor, will: willOf(flags) }
}

function willOf(flags: Omit<SessionFlags, 'json'>): ConnectOptions['will'] {
  const { 'will-topic': topic, 'will-payload': text = '', 'will-qos': qos = 0, 'will-retain': retain } = flags
  if (topic === undefined) return undefined
  const fault = topicFault(topic)
  if (fault !== undefined) throw new UsageError(`The will's topic ${printable(fault)}`)
  const payload = Buffer.from(text)
  if (payload.length > MAX_UINT16) throw new UsageError("The will's payload is over 64 KiB")
  return { topic, payload, qos, retain }
}
