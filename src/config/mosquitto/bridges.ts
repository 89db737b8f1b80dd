import { hostname } from 'node:os'
import { bridgeStateOf } from '../../auth/permits.js'
import { filterFault } from '../../topics/filter.js'
import { CAPTURE } from '../route-target.js'
import { type ConfigInput, configSchema } from '../schema/schema.js'
import type { Findings } from './findings.js'
import { isWritable, unreadable } from './lines.js'
import { type Directive, numberIn, type Options } from './options.js'

export type BridgeInput = NonNullable<ConfigInput['bridges']>[number]
type Direction = 'in' | 'out'

interface RuleInput {
  topic: string
  prefix?: string
  target?: string
  qos: 0 | 1 | 2
}

const BY_HAND = 'Describe it under bridges yourself.'

/** What is different now, for options that are not carried over. Any other is harmless. */
const CHANGES: [name: string, value: RegExp, message: string][] = [
  ['bridge_insecure', /^(true|1)$/, "the other broker's certificate must now have the name in address"],
  ['bridge_outgoing_retain', /^(false|0)$/, 'messages now keep their retain flag, unless a 5.0 broker has no retain'],
  ['bridge_protocol_version', /^mqttv31$/, 'the bridge now speaks MQTT 3.1.1'],
  ['bridge_bind_address', /./, 'the system now chooses the address that the bridge connects from'],
  ['bridge_max_packet_size', /^[1-9]/, 'the bridge now sends packets of any size that the other broker allows'],
  ['bridge_tls_version', /^tlsv1(\.[13])?$/, 'the bridge now uses TLS 1.2 or 1.3'],
  ['bridge_ciphers', /./, "the bridge now offers Node's ciphers"],
  ['bridge_ciphers_tls1.3', /./, "the bridge now offers Node's ciphers"],
  ['start_type', /^(lazy|once)$/, 'the bridge now stays connected'],
]

export function importBridges(
  all: Options[],
  findings: Findings,
): { bridges: BridgeInput[]; localIds: Record<string, string> } {
  const names = new Set<string>()
  const localIds = new Map<string, string>()
  const bridges = all.flatMap((options) => {
    const connection = options.get('connection') as Directive
    const [written] = connection.value.split(' ')
    let name = written.replace(/^\W|[^\w.@-]/g, '_').slice(0, 60)
    if (names.has(name)) name += `-${names.size}`
    names.add(name)
    const bridge = bridgeOf(options, name, written, findings)
    const obstacle = obstacleIn(options, bridge)
    if (obstacle) {
      findings.leftOut(connection, `the bridge ${written}`, obstacle, BY_HAND)
      return []
    }
    for (const [option, value, message] of CHANGES)
      if (value.test(options.word(option) ?? '')) findings.changed(options.get(option) as Directive, message)
    localIds.set(name, options.get('local_clientid')?.value ?? `local.${bridge.clientId}`)
    for (const option of options.unread()) findings.needless(option)
    return bridge
  })
  return { bridges, localIds: Object.fromEntries(localIds) }
}

function obstacleIn(options: Options, bridge: BridgeInput): string | undefined {
  if (options.get('bridge_psk', 'bridge_identity')) return 'hubctl has no pre-shared keys'
  if (options.flag('bridge_require_ocsp')) return 'hubctl does not check OCSP'
  if (options.word('start_type') === 'manual') return 'Mosquitto did not start it either'
  if (!bridge.in && !bridge.out) return 'it has no topic'
  if (!isWritable(JSON.stringify(bridge))) return 'a config cannot hold one of its values'
  const [issue] = configSchema.safeParse({ bridges: [bridge] }).error?.issues ?? []
  return issue && `its ${issue.path.slice(2).join('.')} is not valid here: ${issue.message}`
}

function bridgeOf(options: Options, name: string, connection: string, findings: Findings): BridgeInput {
  const ca = options.path('bridge_cafile') ?? options.path('bridge_capath')
  const secure = ca !== undefined || options.flag('bridge_tls_use_os_certs') === true
  const [cert, key] = [options.path('bridge_certfile'), options.path('bridge_keyfile')]
  // The other broker keeps the bridge's session, and perhaps its permits, under this id.
  const clientId = options.get('remote_clientid', 'clientid')?.value ?? `${hostname()}.${connection}`
  const username = options.get('remote_username', 'username')?.value
  const keepalive = options.number('keepalive_interval')
  const topics = options.all('topic').map(topicOf)
  const rulesOf = (direction: Direction): RuleInput[] | undefined => {
    const rules = topics
      .filter((topic) => topic.direction === direction || topic.direction === 'both')
      // Where topics overlap, Mosquitto follows the first that has a prefix.
      .sort((a, b) => Number(a.local + a.remote === '') - Number(b.local + b.remote === ''))
      .flatMap((topic) => ruleOf(topic, direction, findings))
    return rules.length > 0 ? rules : undefined
  }
  return {
    name,
    url: `${secure ? 'mqtts' : 'mqtt'}://${addressOf(options, findings)}`,
    protocol: options.word('bridge_protocol_version') === 'mqttv50' ? '5.0' : '3.1.1',
    bridgeMode: options.flag('try_private'),
    clientId,
    cleanSession: options.flag('cleansession'),
    username,
    password: username && options.get('remote_password', 'password')?.value,
    certificate: secure && (ca ?? cert) ? { ca, cert, key } : undefined,
    alpn: secure ? options.get('bridge_alpn')?.value : undefined,
    keepalive: keepalive === undefined ? undefined : `${Math.min(Math.max(keepalive, 5), 65_535)}s`,
    status: statusOf(options, clientId),
    out: rulesOf('out'),
    in: rulesOf('in'),
  }
}

function addressOf(options: Options, findings: Findings): string {
  const directive = options.get('address', 'addresses')
  if (!directive) throw unreadable(options.get('connection') as Directive, 'this bridge needs an address')
  const [first, second] = directive.value.replace(/\s#.*/, '').split(/\s+/)
  if (second) findings.changed(directive, 'the bridge now uses only its first address')
  // The last colon starts the port, also in an IPv6 address.
  const [, host = first, port = '1883'] = /^(.*):([^:\]]*)$/.exec(first) ?? []
  return `${host.includes(':') && !host.startsWith('[') ? `[${host}]` : host}:${numberIn(directive, port)}`
}

function statusOf(options: Options, clientId: string): BridgeInput['status'] {
  const topic = options.get('notification_topic')?.value ?? bridgeStateOf(clientId)
  const at = options.flag('notifications_local_only') ? 'local' : 'both'
  return options.flag('notifications') === false ? undefined : { topic, online: '1', offline: '0', at }
}

/** `topic PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]` */
interface BridgeTopic {
  at: Directive
  pattern: string
  direction: string
  qos: RuleInput['qos']
  local: string
  remote: string
}

function topicOf(at: Directive): BridgeTopic {
  const [, quoted, bare, rest] = /^(?:"([^"]* [^"]*)"|(\S+))(.*)$/s.exec(at.value) as string[]
  const words = rest.replace(/\s#.*/s, '').split(' ').filter(Boolean)
  const [written = 'out', level = '0', ...prefixes] = words
  const [pattern, local = '', remote = ''] = [quoted ?? bare, ...prefixes].map((word) => (word === '""' ? '' : word))
  const [direction, qos] = [written.toLowerCase(), numberIn(at, level)]
  if (!/^(in|out|both)$/.test(direction)) throw unreadable(at, 'the direction must be in, out or both')
  if (qos !== 0 && qos !== 1 && qos !== 2) throw unreadable(at, 'the QoS must be 0, 1 or 2')
  const fault = /[+#]/.test(local + remote)
    ? 'has a wildcard in a prefix'
    : (filterFault(local + pattern) ?? filterFault(remote + pattern))
  if (fault) throw unreadable(at, `the topic ${fault}`)
  return { at, pattern, direction, qos, local, remote }
}

function ruleOf(
  { at, pattern, qos, local, remote }: BridgeTopic,
  direction: Direction,
  findings: Findings,
): RuleInput[] {
  const [from, to] = direction === 'out' ? [local, remote] : [remote, local]
  const topic = from + pattern
  if (from === to) return [{ topic, qos }]
  const reserved = direction === 'in' && (to + pattern).startsWith('$')
  if (reserved || (from !== '' && (to + pattern).search(CAPTURE) >= 0)) {
    const why = reserved ? 'a bridge cannot rename a topic to one that starts with $' : 'hubctl would fill in its {1}'
    findings.leftOut(at, `this bridge topic (${direction})`, why, BY_HAND)
    return []
  }
  if (from === '') return [{ topic, prefix: to, qos }]
  let wildcards = 0
  return [{ topic, target: to + pattern.replace(/[+#]/g, () => `{${++wildcards}}`), qos }]
}

/** A filter for each first level that starts with $, such as `$aws`, and that a bridge carries. */
export function reservedTopicsOf(bridges: BridgeInput[]): string[] {
  const rules = bridges.flatMap((bridge) => [...(bridge.in ?? []), ...(bridge.out ?? [])])
  const levels = rules.map(({ topic }) => String(topic).split('/')[0])
  return [...new Set(levels.filter((level) => /^\$(?!SYS|CONTROL|share)[\w-]*$/.test(level)))].map(
    (level) => `${level}/#`,
  )
}
