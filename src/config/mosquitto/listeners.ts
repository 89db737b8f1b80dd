import type { CertificatePaths } from '../config.js'
import { type Address, addressOf, IPV6_ALONE } from './addresses.js'
import type { MosquittoConf, Scope } from './conf.js'
import { UNMATCHED } from './directives.js'
import type { Findings } from './findings.js'
import { isWritable, unreadable } from './lines.js'
import type { Directive, Options } from './options.js'
import { nameOf, type Source, sourcesOf } from './users/realms.js'

/** The keys of an item of `listen` that do not depend on its realm. */
export interface ListenerKeys {
  login?: 'cn' | 'subject'
  usernameAsClientId?: true
  certificate?: CertificatePaths
  requireCertificate?: true
  minTls?: 'TLSv1.3'
  ciphers?: string
  connections?: number
}

export interface ImportedListener extends Address {
  keys: ListenerKeys
  /** `allow_anonymous` */
  anonymous: boolean
  sources: Source[]
}

const ADD_BY_HAND = 'Add it to listen yourself, with the users who may use it.'
const NOT_MQTT = "Do not add it to listen, which would serve MQTT on that port. hubctl's own HTTP API is api.listen."

/** The listeners that can be imported without granting anyone more access. */
export function importListeners(conf: MosquittoConf, findings: Findings): ImportedListener[] {
  const all = conf.listeners.map((scope) => listenerOf(scope, conf, findings))
  for (const listener of all.filter(({ obstacle }) => obstacle === IPV6_ALONE)) joinWithIpv4(listener, all)
  reportStray(conf.stray, all, findings)
  return all.filter(({ at, urls, obstacle }) => {
    const fix = obstacle?.startsWith('its protocol') ? NOT_MQTT : ADD_BY_HAND
    if (obstacle && urls.length > 0) findings.leftOut(at, `the listener ${urls[0]}`, obstacle, fix)
    return obstacle === undefined
  })
}

/** For some options that follow no listener, Mosquitto opens port 1883. Its versions differ on which. */
function reportStray(stray: Directive[], listeners: ImportedListener[], findings: Findings): void {
  const taken = listeners.some(({ urls }) => urls.some((url) => url.endsWith(':1883')))
  for (const directive of stray) {
    const why = `${directive.name} follows no listener`
    const fix = 'Put the option under a listener, and import again.'
    if (taken) findings.changed(directive, `${why}, so it is ignored`, fix)
    else findings.leftOut(directive, 'the listener that Mosquitto may have opened on port 1883', why, fix)
  }
}

/** A listener on `::` and its twin on `0.0.0.0` are one listener with no host. */
function joinWithIpv4(ipv6: ImportedListener, all: ImportedListener[]): void {
  const rulesOf = ({ keys, anonymous, sources }: ImportedListener): string => JSON.stringify([keys, anonymous, sources])
  const url = ipv6.urls[0].replace('[::]', '0.0.0.0')
  const twin = all.find((one) => !one.obstacle && one.urls[0] === url && rulesOf(one) === rulesOf(ipv6))
  if (twin) [twin.urls, ipv6.urls] = [[url.replace('0.0.0.0', '')], []]
}

function listenerOf(scope: Scope, conf: MosquittoConf, findings: Findings): ImportedListener {
  const { options } = scope
  const tls = tlsOf(options, findings)
  const address = addressOf(options, tls.certificate !== undefined, conf.file)
  const found = sourcesOf(conf.shared, scope)
  const sources = Array.isArray(found) ? found : []
  const obstacle =
    obstacleIn(options, conf.shared.options) ??
    (Array.isArray(found) ? address.obstacle : `hubctl cannot run the plugin ${nameOf(found)}`)
  const device = options.get('bind_interface')
  if (device && !obstacle)
    findings.changed(device, `it listens on the addresses that ${device.value} has now`, 'Edit listen if they change.')

  const own = options.get('listener_allow_anonymous')
  if (address.implied && own?.name === 'listener_allow_anonymous')
    throw unreadable(own, 'this needs a listener above it')
  const allowed = options.flag('listener_allow_anonymous') ?? conf.shared.options.flag('allow_anonymous')
  // With no listener configured, Mosquitto serves only loopback, and accepts anonymous clients by default.
  const anonymous = allowed ?? (address.implied || conf.openByDefault)
  const connections = options.number('max_connections') ?? 0
  const keys: ListenerKeys = {
    ...tls,
    usernameAsClientId: options.flag('use_username_as_clientid') || undefined,
    connections: connections > 0 ? connections : undefined,
  }
  return { ...address, obstacle, keys, anonymous, sources }
}

/** Why a hubctl listener would grant more access than Mosquitto's did, if it would. */
function obstacleIn(options: Options, shared: Options): string | undefined {
  if (!/^(mqtt|websockets)$/.test(options.word('protocol') ?? 'mqtt')) return 'its protocol is not mqtt or websockets'
  const unmatched = UNMATCHED.find((name) => options.get(name) ?? shared.get(name))
  if (unmatched) return `hubctl has nothing like ${unmatched}`
  const versions = options.get('accept_protocol_versions')?.value.split(/[, \t]+/)
  if (versions && !['3', '4', '5'].every((one) => versions.includes(one))) return 'hubctl accepts every MQTT version'
  if (!options.get('certfile') !== !options.get('keyfile')) return 'it needs both certfile and keyfile'
  if ((options.word('tls_keyform') ?? 'pem') !== 'pem') return 'hubctl reads only PEM keys'
  if (!/^tlsv1(\.[123])?$/.test(options.word('tls_version') ?? 'tlsv1.2')) return 'its tls_version is unknown'
  if (options.flag('require_certificate'))
    return options.get('cafile', 'capath') && options.get('certfile')
      ? undefined
      : 'it needs cafile, certfile and keyfile'
  const byCertificate = options.flag('use_identity_as_username') || options.flag('use_subject_as_username')
  return byCertificate ? 'it takes user names from certificates, but requires none' : undefined
}

function tlsOf(options: Options, findings: Findings): ListenerKeys {
  const [cert, key] = [options.path('certfile'), options.path('keyfile')]
  if (!cert || !key) return {}
  const required = options.flag('require_certificate') || undefined
  // Without `require_certificate`, the authorities still complete the server's own chain.
  const ca = options.path('cafile') ?? options.path('capath')
  const [folder, version] = [options.get('capath'), options.get('tls_version')]
  if (required && folder && options.get('cafile'))
    findings.changed(folder, 'only the authorities in cafile are trusted now', 'Add those in capath to that file.')
  if (version && /^tlsv1(\.1)?$/.test(options.word('tls_version') ?? ''))
    findings.changed(version, 'clients now need TLS 1.2 or later')
  const bySubject = options.flag('use_subject_as_username') ? 'subject' : undefined
  return {
    login: options.flag('use_identity_as_username') ? 'cn' : bySubject,
    certificate: { ca, cert, key, crl: required && options.path('crlfile') },
    requireCertificate: required,
    minTls: options.word('tls_version') === 'tlsv1.3' ? 'TLSv1.3' : undefined,
    ciphers: ciphersOf(options),
  }
}

/** Node takes both lists as one, and turns TLS 1.2 off if that has only the ciphers of 1.3. */
function ciphersOf(options: Options): string | undefined {
  const [older, newer] = [options.get('ciphers'), options.get('ciphers_tls1.3')]
  const at = older ?? newer
  if (!at) return undefined
  const list = [older?.value ?? 'DEFAULT', newer?.value ?? []].flat().join(':')
  if (!isWritable(list)) throw unreadable(at, 'this is not a list of ciphers')
  return list
}
