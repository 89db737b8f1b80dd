import type { Slices } from '../../pacing/slices.js'
import type { RouteTestContext } from './asker.js'
import type { CheckedCase } from './cases.js'
import { type RouteAnswer, routeTest } from './route-test.js'
import { type SubscribeAnswer, subscribeTest } from './subscribe-test.js'

export interface CaseResult {
  /** The case's own name, or what it does. */
  name: string
  /** In the test file. */
  line?: number
  passed: boolean
  /** Each way in which it differs from what was expected. */
  failures: string[]
  answer: RouteAnswer | SubscribeAnswer
}

export interface TestResult {
  passed: number
  failed: number
  cases: CaseResult[]
}

export async function runCases(context: RouteTestContext, cases: CheckedCase[], slices: Slices): Promise<TestResult> {
  const results: CaseResult[] = []
  for (const each of cases) results.push(await runCase(context, each, slices))
  const passed = results.filter((result) => result.passed).length
  return { passed, failed: results.length - passed, cases: results }
}

async function runCase(context: RouteTestContext, given: CheckedCase, slices: Slices): Promise<CaseResult> {
  const { user, role, client, listener, address, publish, subscribe, receive, qos, retain, expect, copies, line } =
    given
  const asker = { user, role, client, listener, address, anonymous: user === undefined }
  const answer =
    publish === undefined
      ? await subscribeTest(context, { ...asker, filter: subscribe ?? (receive as string) }, slices)
      : await routeTest(context, { ...asker, topic: publish, qos, retain }, slices)
  const allowed = receive !== undefined && 'gets' in answer ? answer.gets === 'all' : answer.allowed
  const outcome = allowed ? 'allowed' : 'denied'
  const failures = outcome === expect ? [] : [`expected ${expect}, but it is ${outcome}: ${answer.permit?.why}`]
  if (copies && 'hops' in answer && failures.length === 0) failures.push(...copyFailures(answer, copies))
  return { name: given.name ?? nameOf(given), line, passed: failures.length === 0, failures, answer }
}

/** Copies of copies count too: one that nobody expected may reach readers whom nobody meant. */
function copyFailures({ hops }: RouteAnswer, expected: string[]): string[] {
  const made = hops.filter(({ route, code }) => route && code !== 'hop-limit' && code !== 'invalid-copy')
  const missing = expected.filter((topic) => !made.some((hop) => hop.topic === topic))
  const surplus = made.filter(({ topic }) => !expected.includes(topic))
  return [
    ...missing.map((topic) => `expected a copy on ${topic}, but no route makes one`),
    ...surplus.map(
      ({ topic, route }) => `did not expect the copy on ${topic}${route?.line ? ` (line ${route.line})` : ''}`,
    ),
  ]
}

function nameOf({ user = 'an anonymous client', client, publish, subscribe, receive }: CheckedCase): string {
  const action = publish ? `publishes to ${publish}` : subscribe ? `subscribes to ${subscribe}` : `receives ${receive}`
  return `${user}${client === undefined ? '' : ` as ${client}`} ${action}`
}
