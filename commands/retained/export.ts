import { Args, Flags } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { plural } from '../../src/ui/layout/format.js'
import { exportRetained, exportToFile } from '../../src/ui/tasks/retained-export.js'

export default class RetainedExport extends BrokerCommand {
  static override summary = 'Write retained messages as JSON lines, which retained import reads'
  static override description = 'Payloads are kept byte for byte, with their QoS and properties.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> > retained.jsonl',
    "<%= config.bin %> <%= command.id %> 'config/#' --output config.jsonl",
  ]
  static override args = {
    filter: Args.string({ description: 'Only topics that this filter matches', ignoreStdin: true }),
  }
  static override flags = {
    output: Flags.string({
      char: 'o',
      helpValue: 'FILE',
      summary: 'Write this file, whole or not at all, in place of standard output',
    }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(RetainedExport)
    const api = await this.connect(flags)
    const write = (text: string): Promise<void> => this.write(text)
    const count = await (flags.output
      ? exportToFile(api, args.filter, flags.output)
      : exportRetained(api, args.filter, write))
    if (flags.json && flags.output) this.printJson({ exported: count })
    else this.printStatus(`Exported ${plural(count, 'retained message')}`)
  }
}
