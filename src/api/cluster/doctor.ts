import { digestOf } from '../../config/digest.js'
import type { TimeSpec } from '../../config/formats/times.js'
import { checkDrift, checkNats, type NodeFacts } from '../../observe/doctor/cluster.js'
import type { DoctorReport } from '../../observe/doctor/doctor.js'
import { Findings, LOOK_BACK_MS, worstFirst } from '../../observe/doctor/findings.js'
import { rangeOf } from '../../observe/source/event-source.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { type Call, type Operation, operation } from '../operation.js'
import { joinFindings } from './merge.js'
import { askAll, gapsOfGoneNodes } from './nodes.js'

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
async function clusterReport(context: ApiContext, { given, input, signal }: Call): Promise<DoctorReport> {
  const [own, facts] = await Promise.all([
    askAll(context, (api): Promise<DoctorReport> => api.call('doctor.report', given, signal)),
    askAll(context, (api): Promise<NodeFacts> => api.call('cluster.facts', {}, signal)),
  ])
  const findings = new Findings()
  const nodes = facts.answers.map(({ answer }) => answer)
  checkDrift(findings, nodes)
  checkNats(findings, nodes)
  return {
    findings: [...joinFindings(own), ...findings.list()].sort(worstFirst),
    gaps: [
      ...own.answers.flatMap(({ answer }) =>
        answer.gaps.map((gap) => ({ ...gap, cluster: context.config.cluster?.name })),
      ),
      ...gapsOfGoneNodes(context, rangeOf({ since: (input.since as TimeSpec | undefined) ?? LOOK_BACK_MS })),
    ],
    blindSpots: [],
  }
}

export const reportAcross: Operation['across'] = (_context, call) =>
  call.input.cluster ? { run: (context) => clusterReport(context, call) } : undefined

export const doctorAcross: Operation['across'] = (_context, call) =>
  call.input.cluster ? { run: async (context) => (await clusterReport(context, call)).findings } : undefined
