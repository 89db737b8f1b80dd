import { z } from 'zod/v3'
import { JWT_ALGORITHMS } from '../../auth/principals.js'
import { RECORDER_DEFAULTS, TOKEN_SCOPES } from '../config.js'
import { duration, flag, oneOf, size, text, whole } from './scalars.js'
import * as value from './values.js'

/** A timer cannot wait longer than 2^31 ms. */
const TIMER = { min: '1ms', max: '24d' }
const BYTES = { min: '1KiB', max: '1PiB' }
/** OpenEdge reads 0 as "not set", so the keys that came from it do too. */
const UNSET = { zero: true } as const

/** Keys that OpenEdge read and that have no counterpart here. Each one's description says why. */
export const IGNORED = new WeakSet<z.ZodTypeAny>()

function ignored(why: string): z.ZodUnknown {
  const schema = z.unknown().describe(why)
  IGNORED.add(schema)
  return schema
}

const keys = z.strictObject
type Section<Shape extends z.ZodRawShape> = z.ZodDefault<z.ZodObject<Shape, 'strict'>>

/** A section whose keys are all optional, so that the section itself is optional too. */
function section<Shape extends z.ZodRawShape>(shape: Shape): Section<Shape> {
  const schema = keys(shape)
  return schema.default({} as never)
}

function list<Item extends z.ZodTypeAny>(item: Item, description: string): z.ZodDefault<z.ZodArray<Item>> {
  return z.array(item).default([]).describe(description)
}

const qos = oneOf(0, 1, 2)
const supervisor = ignored("It was for OpenEdge's process supervisor.")
const batching = ignored('hubctl sizes its own batches and buffers; limits.queue and limits.memory bound them.')

const from = z
  .array(value.addressRange)
  .min(1)
  .optional()
  .describe('The addresses and CIDR ranges that the client may connect from. Any, if left out.')

const permissions = list(
  keys({
    action: oneOf('pub', 'sub').describe('Whether these filters are for publishing or for subscribing.'),
    permit: list(value.permitFilter, 'What is allowed. `%c` is the client id, and `%u` the user name.'),
    deny: list(value.permitFilter, 'What is refused, even if a permit matches.'),
  }),
  'What the client may do. Whatever is not permitted is denied.',
)

const role = value.name.optional().describe('A role, whose permissions are added to those given here.')

const principal = keys({
  username: value.mqttName.describe('The user name to log in with.'),
  password: value.password
    .optional()
    .describe(
      'A hash from `hubctl hash-password` or `mosquitto_passwd`. Without one, the user logs in by certificate.',
    ),
  serialnumber: value.serialNumber
    .optional()
    .describe("The certificate's serial number, in decimal or as `0x` and hex, to match instead of the CN."),
  fingerprint: value.fingerprint
    .optional()
    .describe("The certificate's SHA-256 fingerprint, to match instead of the CN."),
  clientId: value.mqttName.optional().describe('The only client id that the user may log in with.'),
  from,
  role,
  permissions,
})

const realmKeys = {
  principals: list(principal, 'Who may log in.'),
  anonymous: keys({ from, role, permissions }).optional().describe('Accepts clients that give no user name.'),
  others: keys({ from, role, permissions })
    .optional()
    .describe(
      'Accepts user names that no principal has, at listeners whose `login` is `cn`, `subject` or `unchecked`.',
    ),
}

const jwt = keys({
  secret: text.optional().describe('The secret that tokens are signed with.'),
  key: value.path.optional().describe('Instead, the PEM file of the public key that verifies them.'),
  jwks: value.keySetUrl.optional().describe('Instead, the URL of a set of public keys.'),
  algorithms: list(oneOf(...JWT_ALGORITHMS), 'The only algorithms to accept. By default those that suit the key.'),
  issuer: text.optional().describe('The `iss` that a token must have.'),
  audience: text.optional().describe('The `aud` that a token must have.'),
  role: value.name.describe('The role of every client that logs in with a token.'),
})

const apiToken = keys({
  token: value.password.describe('A hash from `hubctl hash-password`. Alone, it has the scope `admin`.'),
  scope: oneOf(...TOKEN_SCOPES).describe('Whether it is good for metrics alone, for all reading, or for everything.'),
})

const access = section({
  widerFilter: oneOf('refuse', 'accept')
    .default('refuse')
    .describe('What to do with a filter that no one permit covers. If accepted, it gets the permitted messages.'),
  deniedWill: oneOf('refuse', 'drop')
    .default('refuse')
    .describe('Whether a will outside the permits refuses the connection, or is dropped when it is due.'),
  ownedClientId: oneOf('refuse', 'take-over')
    .default('refuse')
    .describe("What to do with a client id that has another user's session. A takeover ends that session."),
  bridgeState: oneOf('own', 'by-permit')
    .default('own')
    .describe('With `own`, a user with any pub permit may also publish to `$SYS/broker/connection/%c/state`.'),
})

const serverCertificate = {
  ca: value.path.optional().describe('The only authorities whose client certificates are trusted.'),
  cert: value.path.optional().describe("The server's certificate, followed by its chain."),
  key: value.path.optional().describe('The private key of `cert`, without a passphrase.'),
  crl: value.path.optional().describe('The revocation lists of the authorities in `ca`.'),
}

/** The long form of an item of `listen`. The short form is its URL alone. */
const listener = keys({
  url: value.listener.describe('Where to listen. An item with no other key can be the URL alone.'),
  realm: value.name.optional().describe('The realm whose users log in here, in place of those at the top level.'),
  login: oneOf('password', 'cn', 'subject', 'unchecked')
    .optional()
    .describe(
      "Where the user name comes from: a password, the client certificate's CN or subject, or the client's word. Unset: a password, or a certificate that names a principal.",
    ),
  anonymous: flag
    .optional()
    .describe('`false` refuses clients that give no user name, despite an `anonymous` section.'),
  usernameAsClientId: flag.optional().describe("Whether a client's id is replaced by its user name."),
  certificate: keys(serverCertificate).optional().describe('In place of the top-level `certificate`.'),
  requireCertificate: flag.optional().describe('Whether every client needs a certificate from `certificate.ca`.'),
  minTls: oneOf('TLSv1.2', 'TLSv1.3').optional().describe('The oldest TLS version. 1.2 if left out.'),
  ciphers: text.optional().describe("The ciphers to offer, as an OpenSSL cipher list. Node's, if left out."),
  connections: whole(1).optional().describe('The most open connections on this listener.'),
  proxies: z
    .array(value.addressRange)
    .min(1)
    .optional()
    .describe('The addresses and CIDR ranges of the proxies whose PROXY header or X-Forwarded-For is believed.'),
})

const route = keys({
  source: keys({
    topic: value.filter.describe('The messages to copy.'),
    qos: qos.optional().describe('Caps the QoS of the copy.'),
  }),
  target: keys({
    topic: value.target.describe('Where the copy goes. `{1}` is what the first wildcard of the source matched.'),
    qos: qos.optional().describe('Caps the QoS of the copy.'),
    retain: flag.default(false).describe('Whether the copy of a retained message is retained too.'),
  }),
})

const clientCertificate = keys({
  ca: value.path
    .optional()
    .describe("The authorities to trust, in place of Node's own list and `NODE_EXTRA_CA_CERTS`."),
  cert: value.path.optional().describe('A client certificate to present.'),
  key: value.path.optional().describe('The private key of `cert`.'),
}).optional()

const bridgeRule = keys({
  topic: value.filter.describe('The messages to forward.'),
  prefix: value.prefix.default('').describe('Added to the front of the topic on the receiving broker.'),
  target: value.bridgeTopic
    .optional()
    .describe('The topic on the receiving broker, instead of a prefix. `{1}` is what the first wildcard matched.'),
  qos: qos.default(1).describe('The highest QoS to forward at.'),
})

const bridge = keys({
  name: value.name.describe('The name of the bridge in commands and traces.'),
  url: value.bridgeUrl.describe('The other broker, with any scheme that `listen` takes.'),
  protocol: value.protocol.default('5.0').describe('The MQTT version to use.'),
  bridgeMode: flag.default(true).describe('Whether to ask a 3.1.1 broker to keep retain flags and send no echoes.'),
  clientId: value.mqttName
    .optional()
    .describe('The client id at the other broker. By default a unique one, which is stored with the backlog.'),
  cleanSession: flag
    .default(false)
    .describe('Whether the other broker discards the session when the bridge disconnects.'),
  username: value.mqttName.optional().describe('The user name at the other broker.'),
  password: text.optional().describe('The password at the other broker, as plain text.'),
  certificate: clientCertificate,
  alpn: value.alpn.optional().describe('The protocol name to offer in the TLS handshake.'),
  keepalive: duration({ min: '1s', max: '65535s' }).default('60s').describe('The MQTT keepalive interval.'),
  rate: whole(1).optional().describe('The most messages to send in a second. No limit if left out.'),
  status: keys({
    topic: value.bridgeTopic.describe('The topic that shows whether the bridge is connected.'),
    online: text.default('online').describe('Published when the bridge connects.'),
    offline: text.default('offline').describe('Published, as the will, when the bridge disconnects.'),
    retain: flag.default(true).describe('Whether both are retained.'),
    at: oneOf('remote', 'local', 'both').default('remote').describe('On which of the two brokers they are published.'),
  }).optional(),
  out: list(bridgeRule, 'The messages to send to the other broker.'),
  in: list(bridgeRule, 'The messages to receive from the other broker.'),
})

const cluster = keys({
  name: value.name.describe('Nodes with the same cluster name and NATS servers form one broker.'),
  nats: z.array(value.natsUrl).min(1).describe('The NATS servers, which need JetStream.'),
  username: text.optional().describe('The NATS user.'),
  password: text.optional().describe('The NATS password, as plain text.'),
  token: text.optional().describe('A NATS token.'),
  credentials: value.path.optional().describe('A NATS `.creds` file.'),
  certificate: clientCertificate,
  replicas: whole(1, 5).optional().describe('How many NATS servers keep each stored record.'),
})

const sessions = section({
  expiry: duration({ min: '1ms', max: '36500d' })
    .optional()
    .describe(
      'How long an offline 3.1 or 3.1.1 session is kept. A 5.0 client sets its own. Unset: 30d, after which its backlog is kept as dead letters.',
    ),
  keepalive: section({
    max: duration({ min: '1s', max: '65535s' }).optional().describe('The longest keepalive. No cap if left out.'),
  }),
  queue: section({
    qos0: flag.default(false).describe('Whether QoS 0 messages are kept for an offline session.'),
    max: whole(1)
      .optional()
      .describe(
        'QoS 1 and 2 messages that may wait for an offline session. It misses newer ones. No limit if left out.',
      ),
    priorities: list(
      keys({
        topic: value.filter.describe('The messages that get this priority.'),
        priority: whole(0, 255).describe('From 0 to 255. Other messages have 0.'),
      }),
      'Messages with a higher priority leave a queue first.',
    ),
  }),
})

const limits = section({
  connections: whole(1).default(100_000).describe('Open connections.'),
  sessions: whole(1).default(1_000_000).describe('Sessions that outlive their connections.'),
  subscriptions: whole(1).default(200_000).describe('Subscriptions of one session.'),
  unreleased: whole(1, 65_535).default(32_768).describe("One session's QoS 2 messages that await PUBREL."),
  state: size(BYTES)
    .optional()
    .describe(
      'The memory for connections, sessions, subscriptions, retained messages and the index of stored queues. By default half of what the machine allows.',
    ),
  retained: size(BYTES)
    .optional()
    .describe('The memory for retained messages. By default half of `state`, up to 1GiB.'),
  queue: size(BYTES)
    .optional()
    .describe('The memory for messages that wait for one client. 64MiB, or less on a small machine.'),
  memory: size(BYTES)
    .optional()
    .describe('The memory for all waiting input and output together. 512MiB, or less on a small machine.'),
  rate: whole(1).optional().describe('Publishes a second from one client. No limit if left out.'),
})

export const DEFAULTS = { packetSize: 16 * 2 ** 20, window: 1024, shutdown: 10_000, status: 60_000 }
export const LOG_DEFAULTS = { days: 15, megabytes: 50, backups: 15 }

const message = section({
  length: section({
    max: size({ min: '64', max: '268435455', ...UNSET })
      .default(`${DEFAULTS.packetSize / 2 ** 20}MiB`)
      .describe('The largest packet that a client may send.'),
  }),
  ingress: section({
    qos0: section({ buffer: section({ size: batching }) }),
    qos1: section({
      buffer: section({ size: batching }),
      batch: section({ max: batching }),
      cleanup: section({
        retention: duration({ min: '1ms', max: '36500d', ...UNSET })
          .optional()
          .describe('The age at which a stored message is deleted, delivered or not. Never, if left out.'),
        interval: ignored('hubctl frees space as messages are delivered or expire.'),
      }),
    }),
  }),
  egress: section({
    qos0: section({
      buffer: section({
        size: whole(0).optional().describe('QoS 0 messages that may wait for one client, besides `limits.queue`.'),
      }),
    }),
    qos1: section({
      buffer: section({
        size: whole(0, 65_535)
          .default(DEFAULTS.window)
          .describe('Unacknowledged deliveries to one client. Further ones wait; none is dropped.'),
      }),
      batch: section({ max: batching }),
      retry: section({
        interval: duration({ ...TIMER, ...UNSET })
          .optional()
          .describe('How often to resend to a connected 3.1 or 3.1.1 client. Only on reconnect, if left out.'),
      }),
    }),
  }),
  offset: section({ buffer: section({ size: batching }), batch: section({ max: batching }) }),
})

const logger = section({
  path: value.path.optional().describe('The log file. Without one, the log goes to the console.'),
  level: oneOf('debug', 'info', 'warn', 'error').default('info').describe('The lowest level that is logged.'),
  format: oneOf('text', 'json').default('text').describe('Readable lines, or one JSON object a line.'),
  console: flag.default(false).describe('Whether to log to the console as well as to the file.'),
  age: section({ max: whole(0).default(LOG_DEFAULTS.days).describe('Days to keep a rotated file.') }),
  size: section({ max: whole(0).default(LOG_DEFAULTS.megabytes).describe('MiB at which the file is rotated.') }),
  backup: section({ max: whole(0).default(LOG_DEFAULTS.backups).describe('Rotated files to keep.') }),
})

const statusInterval = duration({ ...TIMER, ...UNSET })

/**
 * The single definition of the config. It validates files, and the JSON Schema and the key reference are generated from
 * it.
 */
export const configSchema = keys({
  name: value.name.default('hubctl').describe("The broker's name in `$SYS`, in a cluster and for its data folder."),
  listen: z
    .array(z.union([value.listener, listener]))
    .default(['tcp://127.0.0.1:1883'])
    .describe(
      'Where to listen: `tcp` or `mqtt`; `ssl`, `tls` or `mqtts`; `ws`; `wss`; `unix`. No host means every interface.',
    ),
  certificate: keys({
    ...serverCertificate,
    insecure: ignored('It never applied to a server.'),
  }).optional(),
  origins: list(value.origin, "Web pages that may connect without a password. `'*'` is every page."),
  ...realmKeys,
  realms: list(
    keys({ name: value.name.describe('What listeners call it.'), ...realmKeys }),
    'Further sets of users, each for the listeners that name it.',
  ),
  roles: z
    .record(value.name, keys({ permissions }))
    .default({})
    .describe('Named sets of permissions, for principals, `hubctl users` and `jwt`.'),
  jwt: jwt.optional().describe('Accepts a JSON Web Token as the password. Its subject is the user name.'),
  access,
  subscriptions: list(route, 'Routes, which copy messages from one topic to another.'),
  sessions,
  limits,
  message,
  storage: section({
    dir: value.path.optional().describe("The data folder. By default `hubctl/NAME` in the user's data folder."),
    max: size(BYTES).default('8GiB').describe('The limit on stored data.'),
    overflow: oneOf('refuse', 'drop-oldest').default('refuse').describe('What to do when the store is full.'),
  }),
  recorder: section({
    max: size({ min: '1MiB', max: '1PiB', zero: true })
      .default(`${RECORDER_DEFAULTS.max / 2 ** 20}MiB`)
      .describe('The disk space for the recording. 0 turns recording off, and deletes what was recorded.'),
    keep: duration({ min: '1s', max: '36500d' })
      .default(`${RECORDER_DEFAULTS.keep / 86_400_000}d`)
      .describe('How long the recording is kept.'),
    exclude: list(value.filter, 'Messages that are only counted, and never written to the recording.'),
    pin: list(value.filter, 'Messages that are never thinned, and whose payloads are never cut.'),
    payloads: flag.default(true).describe('Whether payloads and their properties are recorded.'),
  }),
  sys: section({
    interval: duration({ ...TIMER, zero: true })
      .default('10s')
      .describe('How often the `$SYS` figures are published. 0 turns them off.'),
    logs: flag.default(false).describe('Whether log lines are published under `$SYS`.'),
  }),
  api: keys({
    listen: value.apiEndpoint.describe('An `http` or `https` URL. `https` uses `certificate`.'),
    tokens: z
      .array(z.union([value.password, apiToken]))
      .min(1)
      .describe('The bearer tokens.'),
  })
    .optional()
    .describe('The HTTP API, which is off without this.'),
  payloads: list(
    keys({
      topic: value.filter.describe('The messages that have this format. The first rule that matches decides.'),
      format: value.name.describe("`json`, `text`, `cbor`, `msgpack`, `protobuf`, `sparkplug`, or a plugin's decoder."),
      schema: value.path.optional().describe('For protobuf, the `.proto` file. Without one, fields show by number.'),
      type: text.optional().describe("The payload's message, if the schema has several."),
    }),
    'How `trace`, `plot` and the other readers decode payloads. It changes no message.',
  ),
  plugins: list(
    keys({
      module: text.describe("The path of an ES module, or a package's name."),
      name: value.name.optional().describe("The plugin's name in commands and traces. By default the file's name."),
      options: z.record(z.unknown()).default({}).describe('Passed to the plugin.'),
    }),
    'Modules to load at start.',
  ),
  hooks: section({ timeout: duration(TIMER).default('5s').describe('How long an asynchronous hook may take.') }),
  bridges: list(bridge, 'Connections to other MQTT brokers.'),
  cluster: cluster.optional().describe('Joins this broker to others.'),
  logger,
  status: section({
    logging: section({
      enable: flag.default(false).describe('Whether to log the counters from time to time.'),
      interval: statusInterval.default(`${DEFAULTS.status / 1000}s`).describe('How often.'),
    }),
  }),
  metrics: section({
    report: section({ interval: statusInterval.optional().describe('Another way to turn on `status.logging`.') }),
  }),
  shutdown: section({
    timeout: duration({ ...TIMER, ...UNSET })
      .default(`${DEFAULTS.shutdown / 1000}s`)
      .describe('How long stopping may take.'),
  }),
  mark: supervisor,
  alias: supervisor,
  entry: supervisor,
  restart: supervisor,
  expose: supervisor,
  params: supervisor,
  env: supervisor,
  resources: supervisor,
})

/** A config as it is written. */
export type ConfigInput = z.input<typeof configSchema>

/**
 * A config after schema validation. An invalid item leaves a hole in its list, so that indexes still match the file.
 */
export type Settings = z.output<typeof configSchema>
