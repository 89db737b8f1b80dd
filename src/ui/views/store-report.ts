import chalk from 'chalk'
import type { BackupReport } from '../../store/backup.js'
import type { CheckReport } from '../../store/check.js'
import type { Summary } from '../../store/scan-counter.js'
import { printable } from '../../text/printable.js'
import { formatBytes } from '../layout/format.js'

function summaryLines({ tables, problems, problemCount }: Summary): string[] {
  const line = (table: string, rows: string, size: string): string =>
    `${table.padEnd(13)}${rows.padStart(12)}${size.padStart(12)}`
  const unlisted = problemCount - problems.length
  return [
    chalk.dim(line('TABLE', 'ROWS', 'SIZE')),
    ...Object.entries(tables).map(([table, { rows, bytes }]) => line(table, String(rows), formatBytes(bytes))),
    ...problems.map((problem) => `${chalk.red('damage:')} ${problem}`),
    ...(unlisted > 0 ? [`and ${unlisted} more`] : []),
  ]
}

export function renderCheck(report: CheckReport): string {
  const { ok, format, fileBytes, usedBytes = 0, fix = '' } = report
  const file = printable(report.file)
  const verdict = ok
    ? `${file} is ${chalk.green('intact')}: format ${format}, ${formatBytes(usedBytes)} in use of ${formatBytes(fileBytes)}`
    : `${file} is ${chalk.red('damaged')}\n  ${chalk.dim('fix')} ${printable(fix)}`
  return [...summaryLines(report), verdict].join('\n')
}

export function renderBackup(report: BackupReport): string {
  const { from, to, fileBytes, problemCount } = report
  const copied = `Copied ${printable(from)} to ${printable(to)} (${formatBytes(fileBytes)})`
  return [...summaryLines(report), problemCount > 0 ? `${copied}, without the damaged rows` : copied].join('\n')
}
