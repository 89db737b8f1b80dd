import { Args, Flags } from '@oclif/core'
import { isRereadable } from '../../src/client/json-lines.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { plural } from '../../src/ui/layout/format.js'
import { importRetained } from '../../src/ui/tasks/retained-file.js'

export default class RetainedImport extends BrokerCommand {
  static override summary = 'Store the retained messages of an export'
  static override description =
    'Each replaces the retained message of its topic. Current subscribers are sent nothing, and no route runs. ' +
    'A file is checked whole first, and nothing is stored if a line is bad. From a pipe, the lines before the bad one are stored.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> retained.jsonl',
    '<%= config.bin %> <%= command.id %> retained.jsonl --dry-run',
  ]
  static override args = {
    file: Args.string({
      description: 'What retained export wrote, or - for standard input',
      required: true,
      ignoreStdin: true,
    }),
  }
  static override flags = { 'dry-run': Flags.boolean({ summary: 'Only check the file', default: false }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedImport)
    const api = await this.connect(flags)
    const dryRun = flags['dry-run']
    if (!dryRun && (await isRereadable(args.file))) await importRetained(api, args.file, true)
    const result = await importRetained(api, args.file, dryRun)
    if (result.imported + result.expired === 0) this.printStatus('The file holds no messages.')
    if (result.expired > 0) this.printStatus(`Left out ${plural(result.expired, 'message')} that had expired.`)
    this.report(
      flags,
      { ...result, dryRun },
      () => `${dryRun ? 'Would import' : 'Imported'} ${plural(result.imported, 'retained message')}`,
    )
  }
}
