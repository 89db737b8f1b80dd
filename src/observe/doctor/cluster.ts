import { type ConfigDigest, isOptional } from '../../config/digest.js'
import { type Findings, listed } from './findings.js'

/** The first NATS version that has `sync_interval` and replays a purge by subject correctly. */
const SAFE_VERSION = '2.10.0'

export interface NodeFacts {
  node: string
  config: ConfigDigest
  /** Missing if the node cannot reach NATS. */
  nats?: { version: string; streams: { name: string; replicas: number; healthy: number }[] }
}

/** Sessions move between nodes and routes run on the publisher's node, so all nodes need the same config entries. */
export function checkDrift(findings: Findings, nodes: NodeFacts[]): void {
  const fix = 'Give every node the same principals, routes, plugins and bridge rules, and run `hubctl reload` on each.'
  const namesOf = (some: NodeFacts[]): string[] => some.map(({ node }) => node)
  for (const entry of new Set(nodes.flatMap(({ config }) => Object.keys(config)))) {
    const having = nodes.filter(({ config }) => entry in config)
    const lacking = isOptional(entry) ? [] : nodes.filter(({ config }) => !(entry in config))
    const valuesOf = (setting: string): string[] => [...new Set(having.map(({ config }) => config[entry][setting]))]
    const differing = Object.keys(having[0].config[entry]).filter((setting) => valuesOf(setting).length > 1)
    if (lacking.length === 0 && differing.length === 0) continue
    const nodesByValue = (setting: string): string[] =>
      valuesOf(setting).map((value) =>
        namesOf(having.filter(({ config }) => config[entry][setting] === value)).join(', '),
      )
    findings.add('config-drift', {}, () => ({
      summary: lacking.length > 0 ? `Not every node has ${entry}` : `The nodes differ on ${entry}`,
      evidence: [
        listed('missing on node', namesOf(lacking), 'missing on nodes'),
        ...differing.map((setting) => `${setting}: one way on ${nodesByValue(setting).join('; another on ')}`),
        differing.includes('password') && 'two hashes of one password differ too: copy one to every node',
      ],
      fix,
    }))
  }
}

export function checkNats(findings: Findings, nodes: NodeFacts[]): void {
  const reports = nodes.flatMap(({ nats }) => nats ?? [])
  const isOld = (version: string): boolean => version.localeCompare(SAFE_VERSION, 'en', { numeric: true }) < 0
  for (const version of new Set(reports.map((report) => report.version).filter(isOld))) {
    findings.add('nats-unsafe', {}, () => ({
      summary: `NATS ${version} can lose what it has acknowledged`,
      evidence: [
        'it flushes to disk only every two minutes, and has no setting for that',
        "the nodes' copies repair such a loss, unless they are lost with it",
      ],
      fix: 'Upgrade to NATS 2.10 or later, and set `sync_interval: always` in its jetstream block.',
    }))
  }
  const weak = reports[0]?.streams.filter(({ replicas, healthy }) => healthy < replicas) ?? []
  if (weak.length === 0) return
  const describe = () => ({
    summary: "NATS has too few healthy replicas of the cluster's data",
    evidence: weak.map(({ name, replicas, healthy }) => `${name}: ${healthy} of ${replicas}`),
    fix: 'Bring the missing NATS servers back, and let them catch up before you stop another.',
  })
  findings.add('nats-unsafe', {}, describe, 1)
}
