import chalk from 'chalk'
import type { FileResult } from '../../../api/what-if/test-files.js'
import type { CaseResult } from '../../../observe/route-test/run-cases.js'
import { printable } from '../../../text/printable.js'
import { formatCount } from '../../layout/format.js'
import { bad, good } from '../../trace/message-tree.js'
import { answerTree } from '../../trace/route-answer.js'

const indented = (text: string): string => text.replace(/^/gm, '    ')

function renderCase({ file, config }: FileResult, { name, line, passed, failures, answer }: CaseResult): string[] {
  const heading = printable(`${file}:${line}  ${name}`)
  // A misspelt user is denied everything, so such a case passes without testing any permit.
  if (passed) return answer.from?.unknown ? [chalk.yellow(`? ${heading}: ${printable(answer.permit?.why ?? '')}`)] : []
  const decided = answer.permit?.line === undefined ? config : `${config}:${answer.permit.line}`
  const details = [...failures.map(printable), answerTree(answer), chalk.dim(`See ${printable(decided)}`)]
  return [bad(heading), `${indented(details.join('\n'))}\n`]
}

function renderFile(result: FileResult): string[] {
  const { file, config, cases, failed } = result
  const plugins = cases[0].answer.hooks.flatMap((hook) => hook.plugins)
  return [
    ...cases.flatMap((each) => renderCase(result, each)),
    ...(failed === 0 ? [good(printable(`${file} against ${config}`))] : []),
    ...(plugins.length > 0
      ? [chalk.yellow(printable(`? Plugins were not run, and could decide otherwise: ${plugins.join(', ')}`))]
      : []),
  ]
}

export function renderTestResults({
  passed,
  failed,
  files,
}: {
  passed: number
  failed: number
  files: FileResult[]
}): string {
  return [...files.flatMap(renderFile), `${formatCount(passed)} passed, ${formatCount(failed)} failed`].join('\n')
}
