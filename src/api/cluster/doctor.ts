import { digestOf } from '../../config/digest.js'
import { checkDrift, checkNats, type NodeFacts } from '../../observe/doctor/cluster.js'
import { type Finding, Findings, worstFirst } from '../../observe/doctor/findings.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { type Operation, operation } from '../operation.js'
import { joinFindings } from './merge.js'
import { askAll } from './nodes.js'

export const nodeFacts = operation({
  method: 'GET',
  path: '/v1/cluster/facts',
  summary: "What doctor compares between nodes: hashes of this node's users and routes, and the health of NATS",
  input: noInput,
  async run({ config, cluster }: ApiContext): Promise<NodeFacts> {
    const bus = cluster?.incarnation?.member.bus
    // A node that cannot reach NATS has an alarm for that.
    return { node: config.name, config: digestOf(config), nats: await bus?.health().catch(() => undefined) }
  },
})

/** Each node's own findings, plus those found by comparing the nodes. */
export const doctorAcross: Operation['across'] = (_context, { given, input, signal }) => {
  async function run(context: ApiContext): Promise<Finding[]> {
    const [own, facts] = await Promise.all([
      askAll(context, (api): Promise<Finding[]> => api.call('doctor', given, signal)),
      askAll(context, (api): Promise<NodeFacts> => api.call('cluster.facts', {}, signal)),
    ])
    const findings = new Findings()
    const nodes = facts.answers.map(({ answer }) => answer)
    checkDrift(findings, nodes)
    checkNats(findings, nodes)
    return [...joinFindings(own), ...findings.list()].sort(worstFirst)
  }
  return input.cluster ? { run } : undefined
}
