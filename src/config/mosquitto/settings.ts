import { accessSync, constants, statSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { nearestExisting } from '../checks/files.js'
import type { ConfigInput } from '../schema/schema.js'
import type { Findings } from './findings.js'
import { splitWord, unreadable } from './lines.js'
import { type Directive, type Options, pathOf, withoutQuotes } from './options.js'

const MAX_PACKET_BYTES = 268_435_455
/** What a packet may hold besides its payload, where Mosquitto limited only that. */
const HEADER_BYTES = 1024
/** The longest `sessions.expiry`. Mosquitto keeps sessions for ever by default. */
const FOREVER_DAYS = 36_500
const QUEUED_BY_DEFAULT = 1000
const UNIT_SECONDS: Record<string, number> = { s: 1, h: 3600, d: 86_400, w: 604_800, m: 2_592_000, y: 31_536_000 }
const ON = /^(true|1)$/
const OFF = /^(false|0)$/
const POSITIVE = /^0*[1-9]/

/** What is different now, for options that are not carried over. Any other is harmless. */
const CHANGES: [name: string, value: RegExp, message: string, fix?: string][] = [
  ['retain_available', OFF, 'clients can now retain messages'],
  ['max_qos', /^[01]$/, 'clients can now use every QoS'],
  ['maximum_qos', /^[01]$/, 'clients can now use every QoS'],
  ['upgrade_outgoing_qos', ON, 'a message is now never delivered at a higher QoS than it was published with'],
  ['allow_zero_length_clientid', OFF, 'a client can now connect with an empty id'],
  ['disable_client_cert_date_checks', ON, 'expired client certificates are now refused'],
  ['enable_control_api', ON, 'nothing answers on $CONTROL topics now', 'Use the hubctl commands, or api.listen.'],
  ['http_dir', /./, 'WebSocket listeners no longer serve files', 'Serve them with a web server.'],
  ['memory_limit', POSITIVE, 'memory is now limited by what the machine has', 'See limits.state and limits.memory.'],
  ['max_queued_messages', /^(0+|-\d+)$/, 'publishers are now refused once a queue holds a quarter of storage.max'],
  ['max_queued_bytes', POSITIVE, 'a queue is now limited by sessions.queue.max and storage.max, not by its bytes'],
  ['message_size_limit', POSITIVE, 'a larger message now closes its connection; 1 KiB is added for its topic'],
]

const positive = (number: number | undefined): number | undefined => (number && number > 0 ? number : undefined)
const within = (number: number, min: number, max: number): number => Math.min(Math.max(number, min), max)

/** The limits, expiry, storage and logging that the general options ask for. */
export function importSettings(options: Options, findings: Findings): ConfigInput {
  for (const [name, value, message, fix] of CHANGES) {
    if (value.test(options.word(name) ?? '')) findings.changed(options.get(name) as Directive, message, fix)
  }
  const keepalive = positive(options.number('max_keepalive'))
  const [window, interval] = [options.number('max_inflight_messages'), options.number('sys_interval')]
  const location = options.path('persistence_location')
  const destinations = options.all('log_dest').map(({ value }) => splitWord(value)[0])
  const toTopic = options.all('log_dest')[destinations.indexOf('topic')]
  if (toTopic) findings.changed(toTopic, 'log lines are now published under $SYS/brokers/hubctl/logs/')
  return {
    sessions: {
      expiry: expiryOf(options),
      keepalive: { max: keepalive && keepalive < 65_535 ? `${keepalive}s` : undefined },
      queue: {
        qos0: options.flag('queue_qos0_messages'),
        max: positive(options.number('max_queued_messages') ?? QUEUED_BY_DEFAULT),
      },
    },
    limits: {
      connections: positive(options.number('global_max_connections')),
      sessions: positive(options.number('global_max_clients')),
    },
    message: {
      length: { max: packetLimitOf(options) },
      egress: { qos1: { buffer: { size: window === undefined ? undefined : within(window || 65_535, 1, 65_535) } } },
    },
    storage: {
      // A folder within Mosquitto's, so that a container's data stays in its volume.
      dir: location && join(location, 'hubctl'),
    },
    sys: {
      interval: interval === undefined ? undefined : `${within(interval, 0, 65_535)}s`,
      logs: toTopic && true,
    },
    logger: loggerOf(options, destinations, findings),
  }
}

/** The path of `mosquitto.db`, if Mosquitto kept one. */
export function databaseOf(options: Options, folder: string): string | undefined {
  const [location, name] = [options.path('persistence_location'), options.get('persistence_file')?.value]
  if (!(options.flag('persistence') ?? options.flag('retained_persistence'))) return undefined
  return location === undefined ? resolve(folder, name ?? 'mosquitto.db') : join(location, name ?? 'mosquitto.db')
}

function expiryOf(options: Options): string {
  const directive = options.get('persistent_client_expiration')
  if (!directive) return `${FOREVER_DAYS}d`
  const [word] = splitWord(directive.value)
  const [, count, unit] = /^(\d+)([shdwmy])$/.exec(word) ?? []
  if (!count) throw unreadable(directive, `this needs a number and one of s, h, d, w, m or y${withoutQuotes(word)}`)
  const seconds = Math.min(
    Number(count) * UNIT_SECONDS[unit] || Number.POSITIVE_INFINITY,
    FOREVER_DAYS * UNIT_SECONDS.d,
  )
  const largest = ['d', 'h', 's'].find((one) => seconds % UNIT_SECONDS[one] === 0) as string
  return `${seconds / UNIT_SECONDS[largest]}${largest}`
}

function packetLimitOf(options: Options): string | undefined {
  const [packet, payload] = [
    positive(options.number('max_packet_size')),
    positive(options.number('message_size_limit')),
  ]
  if (!packet && !payload) return undefined
  const limit = Math.min(packet ?? MAX_PACKET_BYTES, payload ? payload + HEADER_BYTES : MAX_PACKET_BYTES)
  return String(within(limit, 64, MAX_PACKET_BYTES))
}

function loggerOf(options: Options, destinations: string[], findings: Findings): ConfigInput['logger'] {
  const file = options.all('log_dest')[destinations.lastIndexOf('file')]
  const path = file && logPathOf(file, findings)
  const types = options.all('log_type').map(({ value }) => splitWord(value)[0])
  const only = (...kinds: string[]): boolean => types.length > 0 && types.every((type) => kinds.includes(type))
  const quiet = only('none', 'error') || destinations.at(-1) === 'none'
  const verbose = types.includes('debug') || types.includes('all')
  return {
    path,
    // A service's console goes to the system log.
    console: (path && destinations.some((one) => /^(stdout|stderr|syslog)$/.test(one))) || undefined,
    level: quiet ? 'error' : only('error', 'warning') ? 'warn' : verbose ? 'debug' : undefined,
  }
}

/** Undefined if hubctl cannot write it: Mosquitto starts without its log file, and hubctl would not. */
function logPathOf(directive: Directive, findings: Findings): string | undefined {
  const path = pathOf(directive, splitWord(directive.value)[1])
  if (mayWriteFile(path)) return path
  findings.changed(
    directive,
    `the log now goes to the console: ${path} is no file that this user may write`,
    'To have a log file, set logger.path.',
  )
  return undefined
}

function mayWriteFile(path: string): boolean {
  const existing = nearestExisting(path)
  try {
    accessSync(existing, constants.W_OK)
    return existing === path ? statSync(existing).isFile() : statSync(existing).isDirectory()
  } catch {
    return false
  }
}
