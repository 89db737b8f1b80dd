// Lowest first: a folder imports only from its own layer and those above it in this list.
const layers = [
  ['src/mqtt', 'src/topics', 'src/text', 'src/pacing'],
  ['src/config', 'src/auth'],
  ['src/broker'],
  ['src/store', 'src/transport', 'src/observe', 'src/plugins', 'src/bridge', 'src/cluster', 'src/client'],
  ['src/api'],
  ['src/ui'],
  ['commands'],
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
      from: { path: '^src/cluster/', pathNot: '^src/cluster/(clock|local-copies|nats-.*)\\.ts$' },
      to: { path: '^(node:)?(fs|net|tls|timers|perf_hooks)|@nats-io|^src/pacing/within' },
    },
    {
      name: 'parts-do-not-know-the-hub',
      severity: 'error',
      from: { path: anyOf(layers.slice(0, -3).flat()) },
      to: { path: '^src/[^/]+$', pathNot: '^src/version' },
    },
    {
      name: 'no-cycles-at-run-time',
      severity: 'error',
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } },
    },
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    tsConfig: { fileName: 'tsconfig.json' },
  },
}
