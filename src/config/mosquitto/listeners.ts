import { isIP, isIPv6 } from 'node:net'
import type { Diagnostic } from '../diagnostic.js'
import { parseListener } from '../formats/urls.js'
import { isOn, type Options, pathOf } from './conf.js'
import { UNMATCHED } from './directives.js'
import { type ConfLine, notCarried, splitWord, unreadable } from './lines.js'

/** Who may log in at a listener, and what they may do. */
export interface Policy {
  anonymous: boolean
  passwordFile?: string
  aclFile?: string
  /** If set, a client's user name is the CN of a certificate that this authority signed. */
  ca?: string
  /** A client's id is replaced by its user name. */
  idIsName: boolean
}

export interface ImportedListener {
  at: ConfLine
  url: string
  certificate?: { cert: string; key: string }
  policy: Policy
}

const ADD_BY_HAND = 'Add it to listen yourself, if the users in the new config may all use it.'
const NOT_MQTT = "Do not add it to listen, which would serve MQTT on that port. hubctl's own HTTP API is api.listen."

/** The listeners that can be imported without granting anyone more access. They all have the same policy. */
export function carryListeners(all: Options[], file: string, findings: Diagnostic[]): ImportedListener[] {
  const leave = ({ at, url }: Pick<ImportedListener, 'at' | 'url'>, why: string, fix = ADD_BY_HAND): [] => {
    findings.push(notCarried(at, `the listener ${url} is not carried over: ${why}`, fix))
    return []
  }
  const possible = all.flatMap((options) => {
    const listener = listenerOf(options, file)
    if (!/^(mqtt|websockets)$/.test(wordOf(options, 'protocol') ?? 'mqtt'))
      return leave(listener, 'its protocol is not mqtt or websockets', NOT_MQTT)
    const why = obstacle(options, listener.url)
    return why ? leave(listener, why) : listener
  })
  const main = possible.find(({ url }) => !parseListener(url).loopback) ?? possible[0]
  const same = (one: unknown, other: unknown): boolean => JSON.stringify(one) === JSON.stringify(other)
  const alike = possible.flatMap((listener) =>
    same(listener.policy, main.policy)
      ? listener
      : leave(listener, `its access rules differ from those of ${main.url}, and hubctl has one set for all`),
  )
  const secured = alike.find(({ certificate }) => certificate)
  return alike.flatMap((listener) =>
    listener.certificate && !same(listener.certificate, secured?.certificate)
      ? leave(listener, `its certificate differs from that of ${secured?.url}, and hubctl has one for all`)
      : listener,
  )
}

function wordOf(options: Options, name: string): string | undefined {
  const directive = options.get(name)
  return directive && splitWord(directive.value)[0]
}

/** Why a hubctl listener at that URL would grant more access than Mosquitto's did, if it would. */
function obstacle(options: Options, url: string): string | undefined {
  if (url.startsWith('unix:')) return 'hubctl has no Unix sockets'
  const unmatched = UNMATCHED.find((name) => options.has(name))
  if (unmatched) return `hubctl has nothing like ${unmatched}`
  const versions = options.get('accept_protocol_versions')?.value.split(/ *, */)
  if (versions && !['3', '4', '5'].every((one) => versions.includes(one))) return 'hubctl accepts every MQTT version'
  return addressObstacle(options, parseListener(url).host) ?? tlsObstacle(options)
}

function addressObstacle(options: Options, host: string): string | undefined {
  const domain = wordOf(options, 'socket_domain')
  if (isIPv6(host) && /^[0:.]+$|ffff:/.test(host))
    return 'it is for IPv6 alone, and here it would take IPv4 clients too'
  if (domain !== undefined && domain !== `ipv${isIP(host)}`) return 'socket_domain needs an address of that family'
  return undefined
}

function tlsObstacle(options: Options): string | undefined {
  if (options.has('certfile') !== options.has('keyfile')) return 'it needs both certfile and keyfile'
  if (!/^tlsv1(\.[12])?$/.test(wordOf(options, 'tls_version') ?? 'tlsv1.2')) return 'hubctl also accepts TLS 1.2'
  const [required, byName, bySubject] = [
    'require_certificate',
    'use_identity_as_username',
    'use_subject_as_username',
  ].map((name) => isOn(options.get(name)))
  if (!required) return byName || bySubject ? 'it takes user names from certificates, but requires none' : undefined
  if (!byName || bySubject) {
    return 'hubctl requires a certificate only of a user that the CN names, as use_identity_as_username does'
  }
  if (options.has('crlfile')) return 'hubctl reads no crlfile, so revoked certificates would get in'
  return options.has('cafile') && options.has('certfile') ? undefined : 'it needs cafile, certfile and keyfile'
}

function listenerOf(options: Options, file: string): ImportedListener {
  const word = (name: string): string | undefined => wordOf(options, name)
  const path = (name: string): string | undefined => {
    const directive = options.get(name)
    return directive && pathOf(directive)
  }
  const written = options.get('listener') ?? options.get('port') ?? options.get('bind_address')
  const at = written ?? { file, line: 1, text: '' }
  const [port = word('port') ?? '1883', address = word('bind_address')] =
    options.get('listener')?.value.replace(/\s#.*/, '').split(/\s+/) ?? []
  const host = address ?? (written ? (word('socket_domain') === 'ipv4' ? '0.0.0.0' : '') : '127.0.0.1')
  const [cert, key] = [path('certfile'), path('keyfile')]
  const certificate = cert && key ? { cert, key } : undefined
  const scheme = word('protocol') === 'websockets' ? ['ws', 'wss'] : ['tcp', 'ssl']
  const authority = `${host.includes(':') ? `[${host}]` : host}:${port}`
  const url = port === '0' ? `unix:${host}` : `${scheme[certificate ? 1 : 0]}://${authority}`
  if (port !== '0') checkUrl(url, `${host}${port}`, at)

  const ca = isOn(options.get('require_certificate')) ? path('cafile') : undefined
  const idIsName = isOn(options.get('use_username_as_clientid'))
  const own = options.get('listener_allow_anonymous')
  if (!written && own?.name === 'listener_allow_anonymous') throw unreadable(own, 'this needs a listener above it')
  const allowAnonymous = own ?? options.get('allow_anonymous')
  // With no listener configured, Mosquitto serves only loopback, and accepts anonymous clients by default.
  const anonymous = allowAnonymous ? isOn(allowAnonymous) : !written && !options.has('password_file')
  const policy = {
    anonymous: anonymous && !ca && !idIsName,
    passwordFile: path('password_file'),
    aclFile: path('acl_file'),
    ca,
    idIsName,
  }
  return { at, url, certificate, policy }
}

function checkUrl(url: string, written: string, at: ConfLine): void {
  try {
    if (!/[/?{]/.test(written) && parseListener(url).port > 0) return
  } catch {
    // The error below replaces this one, which would mention a URL that the user did not write.
  }
  throw unreadable(at, 'this is not a port, or a port and an address')
}
