import { Args, Flags } from '@oclif/core'
import { type FileResult, runTestFile } from '../src/api/what-if/test-files.js'
import { ConfigError } from '../src/config/diagnostic.js'
import { UserError } from '../src/text/user-error.js'
import { HubCommand } from '../src/ui/command/command.js'
import { renderTestResults } from '../src/ui/views/config/test-results.js'
import { countDiagnostics, renderDiagnostics } from '../src/ui/views/diagnostics.js'

export default class Test extends HubCommand {
  static override summary = 'Check a config against files of expected publishes, subscriptions and route copies'
  static override description =
    'It needs no broker, so it suits CI. A failure shows the tree and the line that decided, and it exits 1.'
  static override examples = [
    '<%= config.bin %> test permits.test.yml',
    '<%= config.bin %> test tests/*.yml --config next.yml',
  ]
  static override strict = false
  static override args = {
    file: Args.string({ required: true, ignoreStdin: true, description: 'One or more test files' }),
  }
  static override flags = {
    config: Flags.string({
      char: 'c',
      helpValue: 'FILE',
      summary: 'Test this config, not the one that each file names',
    }),
    json: Flags.boolean({ summary: 'Print JSON' }),
  }

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(Test)
    const files: FileResult[] = []
    try {
      for (const file of argv as string[]) files.push(await runTestFile(file, flags.config))
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error
      this.printStatus(`${renderDiagnostics(error.diagnostics)}\n`)
      throw new UserError(`Not tested (${countDiagnostics(error.diagnostics)})`)
    }
    const total = (key: 'passed' | 'failed'): number => files.reduce((sum, file) => sum + file[key], 0)
    const result = { passed: total('passed'), failed: total('failed'), files }
    if (flags.json) this.printJson(result)
    else this.print(renderTestResults(result))
    if (result.failed > 0) process.exitCode = 1
  }
}
