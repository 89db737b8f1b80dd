import { createSecureContext } from 'node:tls'
import { tlsOptionsOf } from '../client/dial.js'
import type { Target } from '../client/target.js'
import { shareAnAddress } from '../config/checks/listeners.js'
import type { CertificatePaths, ListenerConfig } from '../config/config.js'
import { isEncrypted } from '../config/formats/urls.js'
import { UserError } from '../text/user-error.js'
import { explainSocketError } from '../transport/fault.js'
import type { FaultRule } from './faults/rules.js'

export interface ProxyOptions {
  name: string
  to: Target
  listen: ListenerConfig[]
  /** For its own TLS listeners. */
  certificate?: CertificatePaths
  /** Web pages that may connect, besides local ones. */
  origins?: string[]
  proxyHeader?: boolean
  faults?: FaultRule[]
  seed?: number
}

/** Each broker gets a name, and so a recording, of its own. */
export const defaultName = ({ host, port, loopback }: Target): string =>
  loopback ? `proxy-${port}` : `proxy-${host.replace(/\W/g, '-').slice(0, 50)}-${port}`

/** Refuses at the start what would otherwise fail for each client. */
export function checkOptions({ name, to, listen, certificate, proxyHeader }: ProxyOptions): void {
  if (!/^\w[\w-]{0,63}$/.test(name)) throw new UserError('--name takes up to 64 letters, digits, - and _')
  if (to.username !== undefined)
    throw new UserError('--to may not hold a login', 'Leave it out: each client logs in for itself.')
  for (const listener of listen) {
    const { url, host, port, path } = listener
    const isLocal = to.loopback || to.host === host || to.host === '0.0.0.0' || to.host === '::'
    if (port === to.port && isLocal && shareAnAddress(host, to.host))
      throw new UserError(
        `The proxy would connect to itself at ${url}`,
        'Give --listen another port than the broker has.',
      )
    if (isEncrypted(listener) && certificate?.cert === undefined)
      throw new UserError(`${url} needs a certificate`, 'Give --listen-cert and --listen-key.')
    if (proxyHeader && path !== undefined) throw new UserError(`A client of ${url} has no address for --proxy-header`)
  }
  if (certificate?.cert !== undefined && !listen.some(isEncrypted))
    throw new UserError('--listen-cert needs a listener with TLS', 'Add --listen ssl://127.0.0.1:8884.')
  checkUpstreamFiles(to)
}

function checkUpstreamFiles(to: Target): void {
  const { ca, cert } = to.certificate ?? {}
  if (ca === undefined && cert === undefined) return
  if (!isEncrypted(to)) throw new UserError('--ca and --cert need TLS', 'Give --to an mqtts:// or wss:// URL.')
  const files = tlsOptionsOf(to)
  try {
    createSecureContext(files)
  } catch (error) {
    throw new UserError(`Cannot use --ca, --cert and --key: ${explainSocketError(error)}`)
  }
}
