import { randomBytes } from 'node:crypto'
import { dump } from 'js-yaml'
import { nameFault } from '../../mqtt/utf8.js'
import { printable } from '../../text/printable.js'
import { type Diagnostic, placeOf } from '../diagnostic.js'
import { type ConfigInput, configSchema } from '../schema/schema.js'
import { Acl, type Permission } from './acl.js'
import { type Directive, isOn, readConf } from './conf.js'
import { notCarried } from './lines.js'
import { carryListeners, type Policy } from './listeners.js'
import { readPasswords } from './passwords.js'

/** What Mosquitto allows without an ACL file. */
const EVERYTHING: Permission[] = [
  { action: 'pub', permit: ['#'] },
  { action: 'sub', permit: ['#', '$SYS/#'] },
]

const SETTINGS = new Map<string, (directive: Directive) => ConfigInput>([
  ['max_packet_size', ({ value }) => ({ message: { length: { max: value } } })],
  ['max_keepalive', ({ value }) => ({ sessions: { keepalive: { max: `${value}s` } } })],
  ['queue_qos0_messages', (directive) => ({ sessions: { queue: { qos0: isOn(directive) } } })],
  ['sys_interval', ({ value }) => ({ sys: { interval: `${value}s` } })],
])

const ADVICE: [RegExp, string][] = [
  [/^(persistence|autosave)/, 'hubctl always keeps sessions and retained messages, in storage.dir.'],
  [/^(connection|address|addresses|topic|bridge_.*|remote_.*|local_.*)$/, 'Describe the bridge under bridges.'],
  [/^log_/, 'See the logger keys.'],
  [/^(max_|memory_limit|message_size_limit)/, 'See the limits and message keys.'],
  [/^persistent_client_expiration$/, 'See sessions.expiry, which is 30d unless it is set.'],
]

export interface Imported {
  text: string
  /** What was not carried over, or not exactly. */
  findings: Diagnostic[]
}

/** A hubctl config that grants no more than this `mosquitto.conf` and the files that it names. */
export function importMosquitto(file: string): Imported {
  const findings: Diagnostic[] = []
  const conf = readConf(file)
  const listeners = carryListeners(conf.listeners, file, findings)
  const policy: Policy = listeners[0]?.policy ?? { anonymous: false, idIsName: false }
  const certificate = listeners.find((listener) => listener.certificate)?.certificate
  const config: ConfigInput = {
    listen: listeners.map(({ url }) => url),
    ...(certificate && { certificate: { ...(policy.ca && { ca: policy.ca }), ...certificate } }),
    ...accessOf(policy, file, findings),
  }
  for (const directive of conf.others) carrySetting(directive, config, findings)
  const header = [
    `Made from ${file} by \`hubctl init --from-mosquitto\`.`,
    ...findings.map((finding) => `${placeOf(finding)}: ${finding.message}`),
  ]
  const yaml = dump(config, { flowLevel: 4, noRefs: true, lineWidth: -1 })
  return { text: `${header.map((line) => `# ${printable(line)}\n`).join('')}${yaml}`, findings }
}

function carrySetting(directive: Directive, config: ConfigInput, findings: Diagnostic[]): void {
  const setting = SETTINGS.get(directive.name)?.(directive)
  if (setting && configSchema.safeParse(setting).success) {
    Object.assign(config, setting, setting.sessions && { sessions: { ...config.sessions, ...setting.sessions } })
    return
  }
  const advice = ADVICE.find(([names]) => names.test(directive.name))?.[1]
  findings.push(notCarried(directive, `${directive.name} is not carried over`, advice))
}

function accessOf(policy: Policy, file: string, findings: Diagnostic[]): ConfigInput {
  const warn = (message: string, fix: string): void => {
    findings.push({ severity: 'warning', file, message, fix })
  }
  const hashes = policy.passwordFile ? readPasswords(policy.passwordFile, findings) : new Map<string, string>()
  const acl = policy.aclFile ? new Acl(policy.aclFile, policy.idIsName, findings) : undefined
  const permissionsOf = (username?: string): Permission[] => acl?.permissionsOf(username) ?? EVERYTHING
  const names = new Set([...hashes.keys(), ...((policy.ca && acl?.users.keys()) || [])])
  const principals = [...names].flatMap((username) => {
    if (!nameFault(username) && !username.includes('{{')) {
      return { username, ...(!policy.ca && { password: hashes.get(username) }), permissions: permissionsOf(username) }
    }
    warn(`${username} is not carried over: a config cannot hold this name`, 'Rename the user.')
    return []
  })
  for (const [username, at] of acl?.users ?? []) {
    if (names.has(username)) continue
    findings.push(notCarried(at, `${username} is not carried over: it has no password`, 'Add it to principals.'))
  }
  if (policy.ca) warn('a certificate logs in only if a principal has its CN', 'Add a principal for each other CN.')
  if (acl) {
    warn('a subscription must lie within a permit, where Mosquitto filtered it', 'Narrow clients that subscribe to #.')
  }
  if (principals.length === 0 && !policy.anonymous) {
    warn('nobody can log in yet', 'Replace the principal called nobody with your own.')
    // Without any principal, loopback would be open to all.
    principals.push({ username: 'nobody', password: randomBytes(32).toString('hex'), permissions: [] })
  }
  return {
    ...(principals.length > 0 && { principals }),
    ...(policy.anonymous && { anonymous: { permissions: permissionsOf() } }),
  }
}
