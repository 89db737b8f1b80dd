import { ApiError } from '../src/api/protocol.js'
import { UserError } from '../src/text/user-error.js'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { countDiagnostics, renderDiagnostics } from '../src/ui/views/diagnostics.js'
import { renderReload } from '../src/ui/views/status.js'

export default class Reload extends BrokerCommand {
  static override summary = 'Make the running broker read its config again'
  static override description =
    'It says what changed and what needs a restart. A file with an error changes nothing, and it exits 1.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --config edge.yml',
  ]

  async run(): Promise<void> {
    const { flags } = await this.parse(Reload)
    const api = await this.connect(flags)
    try {
      const result = await api.call('reload', {})
      if (!flags.json && result.diagnostics.length > 0) this.printStatus(renderDiagnostics(result.diagnostics))
      this.report(flags, { reloaded: true, ...result }, renderReload)
    } catch (error) {
      const diagnostics = error instanceof ApiError && error.diagnostics
      if (!diagnostics) throw error
      if (flags.json) this.printJson({ reloaded: false, diagnostics })
      else this.printStatus(`${renderDiagnostics(diagnostics)}\n`)
      throw new UserError(`Not reloaded (${countDiagnostics(diagnostics)}); the running config stays`)
    }
  }
}
