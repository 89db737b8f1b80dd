import { z } from 'zod'
import { nameFault } from '../mqtt/utf8.js'
import { filterFault, parseRequestedFilter } from '../topics/filter.js'
import { topicFault } from '../topics/topic.js'

/** A string for which `faultOf` finds no fault. */
export const checkedText = (faultOf: (text: string) => string | undefined): z.ZodString =>
  z.string().superRefine((text, context) => {
    const fault = faultOf(text)
    if (fault !== undefined) context.addIssue(fault)
  })

export const noInput = z.strictObject({})
export const wholeCluster = z.boolean().default(false).describe('Cover every node of the cluster.')
export const nodeOrCluster = z.strictObject({ cluster: wholeCluster })
export const qos = z.literal([0, 1, 2])
export const topicName = checkedText(topicFault)
export const topicFilter = checkedText(filterFault)
export const clientId = checkedText(nameFault)
export const requestedFilter = checkedText((text) => {
  const parsed = parseRequestedFilter(text)
  return typeof parsed === 'string' ? parsed : undefined
}).describe('A filter, with any `$share/GROUP/`, `$queue/` or `$local/` prefix.')

export const outsideSys = (name: z.ZodString): z.ZodString =>
  name.refine((text) => !/^\$SYS(\/|$)/.test(text), "is under $SYS, which is the broker's own")

/** For parsing a line of a file. It names what zod would only call invalid. */
export const NAMING_QUOTES: z.core.ParseContext<z.core.$ZodIssue> = {
  error(issue) {
    const wanted =
      issue.code === 'invalid_value' ? typeof issue.values[0] : issue.code === 'invalid_type' && issue.expected
    const quoted = typeof issue.input === 'string' && /^(-?\d+(\.\d+)?|true|false)$/.test(issue.input)
    return quoted && (wanted === 'number' || wanted === 'boolean')
      ? `is in quotes, which make it text: write ${issue.input}`
      : undefined
  },
}

/** The first five issues, one per line. */
export function describeIssues({ issues }: z.ZodError): string {
  const lines = issues
    .slice(0, 5)
    .map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message))
  return lines.join('\n').replaceAll(/Invalid input: expected \w+, received undefined/g, 'is missing')
}

export const schemaOf = (input: z.ZodObject): z.core.JSONSchema.BaseSchema =>
  z.toJSONSchema(input, { io: 'input', unrepresentable: 'any' })

export const timeSpec = z.union([z.number().min(0), z.iso.datetime({ offset: true })])
