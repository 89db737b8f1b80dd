import type { Endpoint, MetricState, SparkplugNetwork } from '../../../observe/sparkplug/network.js'
import type { TreeNode } from '../widgets/folding-tree.js'

/** A group, a node, a device or a metric. Names may hold slashes, so `level` is the name escaped, after its kind. */
export interface SparkplugRow extends TreeNode {
  name: string
  /** The node or device itself, or the one that has the metric. A group has none. */
  endpoint?: Endpoint
  metric?: MetricState
  /** A group's nodes. */
  nodes?: Endpoint[]
}

const rowOf = (kind: string, name: string, rest: Partial<SparkplugRow>): SparkplugRow => ({
  level: `${kind}:${name.replaceAll('%', '%25').replaceAll('/', '%2F')}`,
  leaf: false,
  name,
  ...rest,
})

const byName = (rows: SparkplugRow[]): SparkplugRow[] => rows.sort((one, other) => (one.name < other.name ? -1 : 1))

const endpointRow = (endpoint: Endpoint): SparkplugRow =>
  rowOf('endpoint', endpoint.topic.device ?? endpoint.topic.node, {
    endpoint,
    leaf: endpoint.metrics.size + endpoint.devices.size === 0,
  })

function groupsOf(network: SparkplugNetwork): SparkplugRow[] {
  const groups = new Map<string, Endpoint[]>()
  for (const node of network.nodes.values()) {
    const name = `${node.topic.prefix}${node.topic.group}`
    if (!groups.get(name)?.push(node)) groups.set(name, [node])
  }
  return byName([...groups].map(([name, nodes]) => rowOf('group', name, { nodes })))
}

/** Devices come first. Metrics keep the order of their birth. */
function below({ nodes, endpoint, metric }: SparkplugRow): SparkplugRow[] {
  if (endpoint === undefined || metric) return byName(nodes?.map(endpointRow) ?? [])
  return [
    ...byName([...endpoint.devices.values()].map(endpointRow)),
    ...Array.from(endpoint.metrics.values(), (each) =>
      rowOf('metric', each.name, { endpoint, metric: each, leaf: true }),
    ),
  ]
}

export function childrenOf(network: SparkplugNetwork, path: string | undefined): SparkplugRow[] {
  let rows = groupsOf(network)
  for (const level of path?.split('/') ?? []) {
    const parent = rows.find((row) => row.level === level)
    rows = parent ? below(parent) : []
  }
  return rows
}
