import { Flags, type Interfaces } from '@oclif/core'
import { type Target, targetOf } from '../../client/target.js'
import { isEncrypted } from '../../config/formats/urls.js'
import type { Version } from '../../mqtt/packet.js'
import { checkUsage, UsageError } from './usage.js'

const VERSIONS: Record<string, Version> = { '5.0': 5, '5': 5, '3.1.1': 4, '3.1': 3 }
const helpGroup = 'BROKER'

/** For a TLS connection to a broker. */
export const tlsFlags = {
  ca: Flags.string({
    helpGroup,
    helpValue: 'FILE',
    summary: "Certificate authorities to trust, instead of Node's own list",
  }),
  cert: Flags.string({ helpGroup, helpValue: 'FILE', summary: 'A client certificate', dependsOn: ['key'] }),
  key: Flags.string({
    helpGroup,
    helpValue: 'FILE',
    summary: "The client certificate's private key",
    dependsOn: ['cert'],
  }),
  alpn: Flags.string({ helpGroup, helpValue: 'NAME', summary: 'The protocol name to offer in the TLS handshake' }),
}

/** For every command that logs in to a broker as an MQTT client. */
export const loginFlags = {
  username: Flags.string({ helpGroup, char: 'u', helpValue: 'NAME', summary: 'Or set HUBCTL_USERNAME' }),
  password: Flags.string({
    helpGroup,
    char: 'P',
    helpValue: 'TEXT',
    summary: 'Prefer HUBCTL_PASSWORD, which other users cannot see',
  }),
  ...tlsFlags,
  protocol: Flags.string({ helpGroup, options: Object.keys(VERSIONS), summary: 'The MQTT version (default: 5.0)' }),
}

export type LoginFlags = Partial<Interfaces.InferredFlags<typeof loginFlags>>

/** The broker at `url`, with no login but what the URL holds. */
export function targetAt(url: string, { ca, cert, key, alpn, protocol = '5.0' }: LoginFlags): Target {
  const target = checkUsage(() => targetOf(url, { version: VERSIONS[protocol], certificate: { ca, cert, key }, alpn }))
  if (alpn === undefined) return target
  if (!isEncrypted(target)) throw new UsageError('--alpn needs TLS', 'Use an mqtts:// or wss:// URL.')
  if (alpn === '' || Buffer.byteLength(alpn) > 255) throw new UsageError('--alpn takes a name of 1 to 255 bytes')
  return target
}

/** The login comes from the flags, else the URL, else the environment. */
export function loginTarget(url: string, flags: LoginFlags): Target {
  const target = targetAt(url, flags)
  const { HUBCTL_USERNAME, HUBCTL_PASSWORD } = process.env
  target.username = flags.username ?? target.username ?? (HUBCTL_USERNAME || undefined)
  target.password = flags.password ?? target.password ?? (HUBCTL_PASSWORD || undefined)
  return target
}
