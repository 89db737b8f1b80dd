import { isIPv4 } from 'node:net'
import type { CertificatePaths, Config, ListenerConfig } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { type Endpoint, isEncrypted } from '../formats/urls.js'
import type { Settings } from '../schema/schema.js'
import { refuseRepeats } from './repeats.js'

interface BoundPort extends Omit<Endpoint, 'scheme'> {
  path: KeyPath
  encrypted: boolean
  certificate?: CertificatePaths
}

/** Every port that the broker will open, the API's too. */
export function boundPorts({ api }: Settings, { listen }: Config): BoundPort[] {
  const ports = listen.flatMap((one, index) => ({ ...one, path: ['listen', index], encrypted: isEncrypted(one) }))
  return api ? [...ports, { ...api.listen, path: ['api', 'listen'], encrypted: api.listen.scheme === 'https' }] : ports
}

export function checkListeners(settings: Settings, config: Config, report: Report): void {
  const { listen, api, certificate } = settings
  if (listen.length === 0 && !report.failed('listen')) {
    report.warning(['listen'], 'is empty, so no client can connect', 'Add a URL such as tcp://127.0.0.1:1883.')
  }
  const byPort = new Map<number, BoundPort[]>()
  for (const bound of boundPorts(settings, config)) {
    const others = byPort.get(bound.port) ?? []
    const other = bound.port === 0 ? undefined : others.find(({ host }) => shareAnAddress(host, bound.host))
    if (other) {
      const message = `port ${bound.port} is already taken by ${other.url} (${report.where(other.path)})`
      report.error(bound.path, message, 'Give each a port of its own. No host, or [::], covers IPv4 and IPv6 alike.')
    } else if (bound.port !== 0) byPort.set(bound.port, [...others, bound])
    const files = bound.certificate ?? certificate
    if (
      bound.encrypted &&
      !(files?.cert && files.key) &&
      !report.failed('certificate') &&
      !report.failed(...bound.path, 'certificate')
    ) {
      report.error(bound.path, `${bound.url} needs a certificate`, 'Set certificate.cert and certificate.key.')
    }
  }
  if (api?.listen.scheme === 'http' && !api.listen.loopback) {
    report.warning(['api', 'listen'], 'tokens will cross the network unencrypted', 'Use https, or a loopback address.')
  }
  config.listen.forEach((listener, index) => {
    if (!report.failed('listen', index)) checkOptions(listener, config, ['listen', index], report)
  })
  refuseRepeats(config.listen, ['listen'], ({ path }) => path && `socket ${path}`, 'Remove one.', report)
  checkLoginPossible(config, report)
}

function checkOptions(listener: ListenerConfig, config: Config, path: KeyPath, report: Report): void {
  const { realm, login, requireCertificate } = listener
  if (realm !== undefined && !Object.hasOwn(config.realms, realm) && !report.failed('realms'))
    report.error([...path, 'realm'], `there is no realm ${realm}`, 'Add it to realms.')
  if (listener.proxies && listener.path !== undefined)
    report.error(
      [...path, 'proxies'],
      'a Unix socket has no addresses',
      'Have the proxy connect to a port on 127.0.0.1.',
    )
  const byCertificate = login === 'cn' || login === 'subject'
  if (!isEncrypted(listener)) {
    for (const key of ['certificate', 'requireCertificate', 'minTls', 'ciphers', 'login'] as const)
      if (key === 'login' ? byCertificate : listener[key])
        report.error([...path, key], 'needs a listener with TLS', 'Use ssl:// or wss://.')
  } else if ((byCertificate || requireCertificate) && !report.failed('certificate')) {
    if ((listener.certificate ?? config.certificate)?.ca === undefined)
      report.error(path, 'asks for client certificates, but trusts no authority', 'Set certificate.ca.')
  }
}

export function shareAnAddress(...hosts: [string, string]): boolean {
  const [one, other] = hosts.map((host) => (host === 'localhost' ? '127.0.0.1' : host))
  const includes = (wide: string, host: string): boolean =>
    wide === host || wide === '' || wide === '::' || (wide === '0.0.0.0' && isIPv4(host))
  return includes(one, other) || includes(other, one)
}

function checkLoginPossible(
  { listen, principals, anonymous, others, roles, jwt, plugins }: Config,
  report: Report,
): void {
  // Roles are for the users that `hubctl users` adds. Until it does, nobody gets in from the network.
  if (principals.length > 0 || anonymous || others || jwt || Object.keys(roles).length > 0) return
  if (['principals', 'anonymous', 'roles', 'jwt'].some((key) => report.failed(key))) return
  listen.forEach(({ url, loopback, realm }, index) => {
    if (loopback || realm !== undefined) return
    const fix =
      'Add principals (`hubctl init` writes an example), an anonymous section or roles for `hubctl users`, or listen on 127.0.0.1.'
    if (plugins.length > 0) report.warning(['listen', index], `only a plugin can let clients in at ${url}`, fix)
    else report.error(['listen', index], `${url} is not on loopback, and nothing says who may log in`, fix)
  })
}
