import { type ChalkInstance, chalkStderr } from 'chalk'
import { causeOf, type Diagnostic, placeOf, type Severity, type Validation } from '../../config/diagnostic.js'
import { printable } from '../../text/printable.js'

const COLOURS = { error: 'red', warning: 'yellow', note: 'cyan' } as const

/** `FILE:LINE:COLUMN: severity: cause`, with the fix on the next line. `paint` is the target stream's chalk. */
export function renderDiagnostics(diagnostics: Diagnostic[], paint: ChalkInstance = chalkStderr): string {
  return diagnostics.map((diagnostic) => renderOne(diagnostic, paint)).join('\n')
}

function renderOne(diagnostic: Diagnostic, paint: ChalkInstance): string {
  const { severity, fix } = diagnostic
  const place = printable(placeOf(diagnostic))
  const cause = `${paint[COLOURS[severity]](`${severity}:`)} ${printable(causeOf(diagnostic))}`
  return `${place && `${paint.bold(place)}: `}${cause}${fix ? `\n  ${paint.dim('fix')} ${printable(fix)}` : ''}`
}

/** The diagnostics, and a last line that says whether the config passed. */
export function renderValidation({ file, valid, diagnostics }: Validation, paint: ChalkInstance): string {
  const verdict = `${printable(file)} is ${valid ? paint.green('valid') : paint.red('not valid')}`
  if (diagnostics.length === 0) return verdict
  return `${renderDiagnostics(diagnostics, paint)}\n\n${verdict}: ${countDiagnostics(diagnostics)}`
}

/** Such as "2 errors, 1 warning". Empty if there is nothing to count. */
export function countDiagnostics(diagnostics: Diagnostic[]): string {
  return (Object.keys(COLOURS) as Severity[])
    .map((kind) => ({ kind, count: diagnostics.filter(({ severity }) => severity === kind).length }))
    .filter(({ count }) => count > 0)
    .map(({ kind, count }) => `${count} ${kind}${count === 1 ? '' : 's'}`)
    .join(', ')
}
