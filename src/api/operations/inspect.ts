import { z } from 'zod'
import type { TimeSpec } from '../../config/formats/times.js'
import { diagnoseBroker } from '../../observe/doctor/broker/diagnose-broker.js'
import type { DoctorReport } from '../../observe/doctor/doctor.js'
import { followDecoded, withDecoding } from '../../observe/payloads/trace-payloads.js'
import { routeTest } from '../../observe/route-test/route-test.js'
import { subscribeTest } from '../../observe/route-test/subscribe-test.js'
import type { SummaryLine } from '../../observe/source/event-source.js'
import { sendSummary } from '../../observe/trace/follow.js'
import type { TraceLine } from '../../observe/trace/lines.js'
import type { LineSink } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import { doctorAcross, reportAcross } from '../cluster/doctor.js'
import { atClient } from '../cluster/relay.js'
import { ClusterTrace } from '../cluster/trace.js'
import type { ApiContext } from '../context.js'
import { qos, requestedFilter, timeSpec, topicFilter, topicName, wholeCluster } from '../fields.js'
import { operation, streaming } from '../operation.js'

const MAX_FILTERS = 100

const timeRange = {
  since: timeSpec.optional().describe('Start this many ms back, or at this ISO time, from the recording.'),
  until: timeSpec.optional().describe('End this many ms back, or at this ISO time.'),
}

const asker = {
  user: z.string().optional(),
  client: z.string().optional(),
  anonymous: z.boolean().optional().describe('As a client that gives no user name.'),
  listener: z.string().optional().describe('At the listener with this URL or port.'),
  address: z.string().optional().describe('From this IP address.'),
}

const doctorInput = z.strictObject({
  since: timeSpec.optional().describe('How many ms to look back, or an ISO time; 15 minutes by default.'),
  cluster: wholeCluster,
})

const reportOf = (context: ApiContext, since: TimeSpec | undefined, signal: AbortSignal): Promise<DoctorReport> =>
  diagnoseBroker(context, context.recorder.source, new Slices(signal), since)

export const inspect = {
  trace: streaming({
    method: 'GET',
    path: '/v1/trace',
    summary: 'Follow messages and client events live',
    input: z.strictObject({
      filters: z
        .array(topicFilter)
        .max(MAX_FILTERS)
        .optional()
        .describe('A message shows if any of its hops matches one.'),
      client: z.string().optional().describe('Only what this client sends or is sent.'),
      user: z.string().optional().describe('Only what this user sends or is sent.'),
      problems: z.boolean().optional().describe('Only what is refused, dropped, unmatched or disconnected.'),
      packets: z.boolean().optional().describe('Also every packet, both ways.'),
      connections: z.boolean().optional().describe('Also every connect and disconnect, whatever the filters.'),
      where: z.string().optional().describe('A condition on the decoded payload, such as temp > 30.'),
      decoded: z.boolean().optional().describe('Add format and decoded to the messages whose format is known.'),
      context: z.boolean().optional().describe('Also the lines of payloads.context, to decode elsewhere.'),
      ...timeRange,
      limit: z.int().min(1).optional().describe('Of the past, only about this many messages, the newest.'),
      prefilter: z
        .string()
        .optional()
        .describe('A condition that the caller applies: past messages that fail it may be left out.'),
      progress: z.boolean().optional().describe('Also lines that say how much of the recording has been searched.'),
      maxRate: z.int().min(1).optional().describe('Skip live lines beyond about this many a second.'),
    }),
    across: () => ({
      stream: (context, input, sink) =>
        withDecoding(context.payloads, input, sink, (options, sink) => new ClusterTrace(context, options, sink).run()),
    }),
    stream: (context, input, sink: LineSink<TraceLine>) =>
      followDecoded(context.recorder.source, context.payloads, input, sink),
  }),
  'trace.summary': streaming({
    method: 'GET',
    path: '/v1/trace/summary',
    summary: "This node's recorded events without their messages, and with counts of what was dropped",
    input: z.strictObject(timeRange),
    stream: (context, input, sink: LineSink<SummaryLine>) => sendSummary(context.recorder.source, input, sink),
  }),
  'route-test': operation({
    method: 'GET',
    path: '/v1/route-test',
    summary: 'What a publish would do, without sending it',
    input: z.strictObject({
      topic: topicName,
      ...asker,
      qos: qos.optional(),
      retain: z.boolean().optional(),
    }),
    across: atClient('client'),
    run: (context, input, signal) => routeTest(context, input, new Slices(signal)),
  }),
  'route-test.subscribe': operation({
    method: 'GET',
    path: '/v1/route-test/subscribe',
    summary: 'What a subscription would be answered and sent, without making it',
    input: z.strictObject({ filter: requestedFilter, ...asker }),
    across: atClient('client'),
    run: (context, input, signal) => subscribeTest(context, input, new Slices(signal)),
  }),
  doctor: operation({
    method: 'GET',
    path: '/v1/doctor',
    summary: 'What is wrong and how to fix it, worst first',
    input: doctorInput,
    across: doctorAcross,
    run: async (context, { since }, signal) => (await reportOf(context, since, signal)).findings,
  }),
  'doctor.report': operation({
    method: 'GET',
    path: '/v1/doctor/report',
    summary: "Doctor's findings, and what it could not examine",
    input: doctorInput,
    across: reportAcross,
    run: (context, { since }, signal) => reportOf(context, since, signal),
  }),
}
