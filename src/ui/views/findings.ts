import chalk from 'chalk'
import type { Finding } from '../../observe/doctor/findings.js'
import { printable } from '../../text/printable.js'
import { formatAge, formatCount, plural } from '../layout/format.js'
import { localTime, zoneOf } from '../layout/local-time.js'
import { wrap } from '../layout/wrap.js'

const COLOURS = { critical: 'red', problem: 'red', warning: 'yellow' } as const
const MARKS = { critical: '‼', problem: '✗', warning: '!' }

export function renderFindings(findings: Finding[]): string {
  if (findings.length === 0) return `${chalk.green('✓')} No problems found.`
  const total = findings.reduce((sum, { more = 0 }) => sum + 1 + more, 0)
  return [
    ...findings.map((finding) => renderFinding(finding)),
    `${plural(total, 'finding')}${total > 1 ? ', worst first' : ''}.`,
  ].join('\n\n')
}

/** How often, and since when. */
function whenText({ count, since, last }: Finding): string {
  if (last === undefined) return since === undefined ? '' : `began ${formatAge(since)}`
  if (count === 1) return `once, ${formatAge(last)}`
  const first = since === undefined || formatAge(since) === formatAge(last) ? '' : `first ${formatAge(since)}, `
  return `${formatCount(count ?? 0)} times, ${first}last ${formatAge(last)}`
}

/** A finding names times in ISO 8601, since its reader may be in another zone. */
export const summaryText = ({ summary }: Finding): string =>
  printable(summary).replace(
    /(?<= until )\d{4}-[\d-]{5}T[\d:.]{12}Z(?=,)/,
    (time) => `${localTime(time)} ${zoneOf(time)}`,
  )

export const findingLabel = ({ code, severity }: Finding): string =>
  chalk[COLOURS[severity]].bold(`${MARKS[severity]} ${code}`)

export function renderFinding(finding: Finding, columns?: number): string {
  const { code, evidence, fix, more, nodes } = finding
  const where = nodes && printable(`on ${nodes.join(', ')}`)
  const lines = [
    `${findingLabel(finding)}  ${chalk.dim([where, whenText(finding)].filter(Boolean).join(', '))}`,
    wrap('  ', '  ', chalk.bold(summaryText(finding)), columns),
    ...evidence.map((line) => wrap(chalk.dim('  · '), '    ', printable(line), columns)),
    wrap(
      chalk.green('  fix '),
      '      ',
      printable(fix).replace(/`hubctl [^`]*`/g, (command) => chalk.cyan(command)),
      columns,
    ),
  ]
  if (more) lines.push('', chalk.dim(`  and ${formatCount(more)} more like it (${code})`))
  return lines.join('\n')
}
