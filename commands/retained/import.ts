import { Args, Flags } from '@oclif/core'
import type { ApiClient } from '../../src/api/client/client.js'
import { isRereadable } from '../../src/client/json-lines.js'
import { RetainedReader } from '../../src/client/retained-reader.js'
import type { Target } from '../../src/client/target.js'
import { UserError } from '../../src/text/user-error.js'
import { filterFault } from '../../src/topics/filter.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { loginFlags, loginTarget } from '../../src/ui/command/login-flags.js'
import { UsageError } from '../../src/ui/command/usage.js'
import { plural } from '../../src/ui/layout/format.js'
import {
  entriesOfBroker,
  entriesOfFile,
  type ImportCounts,
  importRetained,
} from '../../src/ui/tasks/retained-import.js'

export default class RetainedImport extends BrokerCommand {
  static override summary = "Store retained messages from a file, or copy another broker's"
  static override description =
    'Each replaces the retained message of its topic. Current subscribers are sent nothing, and no route runs. ' +
    'A file is checked whole first, and nothing is stored if a line is bad. From a pipe or a broker, the messages before the bad one are stored.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> retained.jsonl',
    '<%= config.bin %> <%= command.id %> retained.jsonl --dry-run',
    '<%= config.bin %> <%= command.id %> --url mqtt://old-broker -u admin',
  ]
  static override args = {
    file: Args.string({
      description: 'What retained export or sub --json wrote, or - for standard input',
      ignoreStdin: true,
    }),
  }
  static override flags = {
    'dry-run': Flags.boolean({ summary: 'Only check the messages', default: false }),
    url: Flags.string({
      helpGroup: 'BROKER',
      helpValue: 'URL',
      summary: 'The MQTT broker to copy from, in place of a file',
    }),
    filter: Flags.string({
      multiple: true,
      multipleNonGreedy: true,
      helpValue: 'FILTER',
      summary: 'Copy only these topics (default: #)',
      dependsOn: ['url'],
    }),
    ...loginFlags,
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedImport)
    const { url, filter: filters, 'dry-run': dryRun } = flags
    if ((args.file === undefined) === (url === undefined))
      throw new UsageError('Name either a file or a broker with --url')
    const fault = filters?.map(filterFault).find(Boolean)
    if (fault !== undefined) throw new UsageError(`--filter: the filter ${fault}`)
    const api = await this.connect(flags)
    const result: ImportCounts & { missing?: number } = await (args.file === undefined
      ? this.copy(api, loginTarget(url as string, flags), filters, dryRun)
      : this.read(api, args.file, dryRun))
    const { imported, expired, skipped, missing = 0 } = result
    if (imported + expired + skipped === 0)
      this.printStatus(`${url ? 'That broker sent' : 'The file holds'} no messages.`)
    if (expired > 0) this.printStatus(`Left out ${plural(expired, 'message')} that had expired.`)
    if (skipped > 0) this.printStatus(`Left out ${plural(skipped, 'message')} that came live, or from $SYS.`)
    this.report(
      flags,
      { ...result, dryRun },
      () => `${dryRun ? 'Would import' : 'Imported'} ${plural(imported, 'retained message')}`,
    )
    if (missing === 0) return
    throw new UserError(
      `That broker holds ${plural(missing, 'more retained message')}, which it did not send`,
      "Use a login that may read every topic, and lift its limit on a client's queue. Topics that begin with $ need a --filter.",
    )
  }

  private async read(api: ApiClient, file: string, dryRun: boolean): Promise<ImportCounts> {
    if (!dryRun && (await isRereadable(file))) await importRetained(api, entriesOfFile(file), true)
    return importRetained(api, entriesOfFile(file), dryRun)
  }

  private async copy(
    api: ApiClient,
    source: Target,
    filters: string[] | undefined,
    dryRun: boolean,
  ): Promise<ImportCounts & { missing: number }> {
    const reader = await RetainedReader.open(source)
    try {
      const topics = await reader.list(filters ?? ['#'])
      const counts = await importRetained(api, entriesOfBroker(reader, topics), dryRun)
      const held = Math.max(topics.length, (filters ? undefined : await reader.statedCount()) ?? 0)
      return { ...counts, missing: held - counts.imported - counts.expired }
    } finally {
      await reader.close()
    }
  }
}
