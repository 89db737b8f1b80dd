import { isIP } from 'node:net'
import { z } from 'zod/v3'
import { ConfigError, Report } from '../../config/diagnostic.js'
import { readTextFile } from '../../config/formats/text-file.js'
import { readYaml } from '../../config/formats/yaml.js'
import { readBySchema } from '../../config/schema/read-settings.js'
import { flag, oneOf, type Scalar, text, textOf } from '../../config/schema/scalars.js'
import { UserError } from '../../text/user-error.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { topicFault } from '../../topics/topic.js'

function checked(noun: string, faultOf: (text: string) => unknown): Scalar<string, string> {
  return textOf(noun, (value) => {
    const fault = faultOf(value)
    if (typeof fault === 'string') throw new UserError(`the ${noun} ${fault}`)
    return value
  })
}

const topic = checked('topic', topicFault)
const ACTIONS = ['publish', 'subscribe', 'receive'] as const

const caseSchema = z.strictObject({
  name: text.optional(),
  user: text.optional(),
  role: text.optional(),
  client: text.optional(),
  listener: text.optional(),
  address: checked('address', (text) => isIP(text) !== 0 || 'is not an IP address').optional(),
  publish: topic.optional(),
  subscribe: checked('filter', parseRequestedFilter).optional(),
  receive: topic.optional(),
  qos: oneOf(0, 1, 2).optional(),
  retain: flag.optional(),
  expect: oneOf('allowed', 'denied'),
  copies: z.array(topic).optional(),
})

// Without a case, a file that was cut short would pass.
const cases = z.array(caseSchema).min(1)
const fileSchema = z.strictObject({ config: text.optional(), cases })

/** One expectation, with the keys of a test file. Without `user`, it is about an anonymous client. */
export type TestCase = z.input<typeof caseSchema>
export type CheckedCase = z.output<typeof caseSchema> & { line?: number }

export interface TestFile {
  config?: string
  cases: CheckedCase[]
}

/** Throws a ConfigError with every mistake in the file. */
export function readTestFile(file: string): TestFile {
  const report = new Report(file)
  const input = readYaml(readTextFile(file), report)
  if (input === undefined) throw new ConfigError(report.inFileOrder())
  return check(input, report)
}

export const checkCases = (given: TestCase[]): CheckedCase[] => check({ cases: given }, new Report()).cases

function check(input: unknown, report: Report): TestFile {
  const read = readBySchema(fileSchema, input, report)
  const checkedCases = read?.cases.map((each, index) => {
    const path = ['cases', index]
    if (report.failed(...path)) return each
    if (ACTIONS.filter((action) => each[action] !== undefined).length !== 1)
      report.error(path, 'must have one of publish, subscribe and receive', 'Write one case for each.')
    if (each.role !== undefined && (each.user === undefined || each.listener !== undefined))
      report.error([...path, 'role'], 'goes with user, and without listener')
    for (const key of ['copies', 'qos', 'retain'] as const)
      if (each[key] !== undefined && each.publish === undefined) report.error([...path, key], 'only goes with publish')
    return { ...each, line: report.locate(path)?.line }
  })
  // The reader's warnings are about configs.
  if (report.failed() || !checkedCases)
    throw new ConfigError(report.inFileOrder().filter(({ severity }) => severity === 'error'))
  return { config: read?.config, cases: checkedCases }
}
