// Lowest first: a folder imports only from its own layer and those above it in this list.
const layers = [
  ['src/mqtt', 'src/topics', 'src/text', 'src/pacing'],
  ['src/payload'],
  ['src/config', 'src/auth'],
  ['src/broker'],
  [
    'src/store',
    'src/transport',
    'src/observe',
    'src/plugins',
    'src/bridge',
    'src/cluster',
    'src/registry',
    'src/client',
  ],
  ['src/proxy'],
  ['src/api'],
  ['src/ui'],
  ['commands'],
]
// Things that really refer to each other. No other cycle is allowed, not even one of types alone.
const realCycles = [
  // A session has a connection, a delivery queue and subscriptions, and each of them knows its session.
  [
    'broker/session/session',
    'broker/session/delivery-queue',
    'broker/connection/connection',
    'broker/subscription/subscription',
    'broker/subscription/shared-group',
  ],
  // A slot knows its ledger, which is a chain of slots.
  ['broker/persistence/backlog/slots', 'broker/persistence/backlog/segment'],
]
const anyOf = (folders) => `^(${folders.join('|')})/`

module.exports = {
  forbidden: [
    ...layers.slice(0, -1).map((folders, index) => ({
      name: 'imports-point-one-way',
      severity: 'error',
      from: { path: anyOf(folders) },
      to: { path: anyOf(layers.slice(index + 1).flat()) },
    })),
    {
      name: 'broker-does-no-io',
      severity: 'error',
      from: { path: '^src/broker/' },
      to: { dependencyTypes: ['core'], path: '^(node:)?(fs|net|tls|http|https|timers|perf_hooks|child_process)' },
    },
    {
      name: 'cluster-does-io-only-through-its-platform',
      severity: 'error',
      from: { path: '^src/cluster/', pathNot: '^src/cluster/(platform/(clock|local-copies)|nats/nats-.*)\\.ts$' },
      to: { path: '^(node:)?(fs|net|tls|timers|perf_hooks)|@nats-io|^src/pacing/within' },
    },
    {
      name: 'parts-do-not-know-the-hub',
      severity: 'error',
      from: { path: anyOf(layers.slice(0, -3).flat()) },
      to: { path: '^src/[^/]+$', pathNot: '^src/version' },
    },
    {
      name: 'core-is-entered-by-its-front-door',
      severity: 'error',
      from: { pathNot: '^src/broker/' },
      to: { path: '^src/broker/', pathNot: '^src/broker/(index\\.ts$|model/|ports/)' },
    },
    {
      name: 'core-parts-do-not-know-the-broker',
      severity: 'error',
      from: { path: '^src/broker/', pathNot: '^src/broker/index\\.ts$' },
      to: { path: '^src/broker/(broker|index)\\.ts$' },
    },
    {
      name: 'no-cycles-at-run-time',
      severity: 'error',
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } },
    },
    {
      name: 'no-cycles-of-types',
      severity: 'error',
      from: { pathNot: realCycles.flat().map((file) => `^src/${file}\\.ts$`) },
      to: { circular: true },
    },
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    tsConfig: { fileName: 'tsconfig.json' },
  },
}
