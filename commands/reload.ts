import { Flags } from '@oclif/core'
import { ApiError } from '../src/api/protocol.js'
import type { DryRun } from '../src/api/what-if/reload-dry-run.js'
import { UserError } from '../src/text/user-error.js'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { coverageNotes } from '../src/ui/trace/coverage-text.js'
import { renderDryRun } from '../src/ui/views/config/dry-run.js'
import { countDiagnostics, renderDiagnostics } from '../src/ui/views/diagnostics.js'
import { renderReload } from '../src/ui/views/status.js'

export default class Reload extends BrokerCommand {
  static override summary = 'Make the running broker read its config again'
  static override description =
    'It says what changed and what needs a restart. A file with an error changes nothing, and it exits 1.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --config edge.yml',
    '<%= config.bin %> <%= command.id %> --dry-run',
  ]
  static override flags = {
    'dry-run': Flags.boolean({
      summary: 'Change nothing, and say what it would do to the sessions and the recorded traffic',
    }),
    since: durationFlag({ summary: 'How much of the recording to use (default: 1d)', dependsOn: ['dry-run'] }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Reload)
    const api = await this.connect(flags)
    try {
      const result = await (flags['dry-run']
        ? api.call('reload.dry-run', { since: flags.since })
        : api.call('reload', {}))
      if (!flags.json && result.diagnostics.length > 0) this.printStatus(renderDiagnostics(result.diagnostics))
      if ('totals' in result) this.reportDryRun(flags, result as DryRun)
      else this.report(flags, { reloaded: true, ...result }, renderReload)
    } catch (error) {
      const diagnostics = error instanceof ApiError && error.diagnostics
      if (!diagnostics) throw error
      if (flags.json) this.printJson({ reloaded: false, diagnostics })
      else this.printStatus(`${renderDiagnostics(diagnostics)}\n`)
      throw new UserError(`Not reloaded (${countDiagnostics(diagnostics)}); the running config stays`)
    }
  }

  private reportDryRun(flags: { json?: boolean }, result: DryRun): void {
    this.report(flags, { reloaded: false, ...result }, renderDryRun)
    if (!flags.json) for (const note of coverageNotes({ gaps: result.recording.gaps, blindSpots: [] })) this.print(note)
  }
}
