import { Args, Flags } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { formatBytes } from '../../src/ui/layout/format.js'
import { debugFileName, saveDebugFile } from '../../src/ui/tasks/debug-file.js'

export default class DebugHeap extends BrokerCommand {
  static override summary = "Write a snapshot of the running broker's heap, for Chrome's developer tools"
  static override description =
    'Only the user who runs the broker can, on its machine. The broker serves nobody while it takes the snapshot, ' +
    'which may be for seconds. The file holds whatever was in memory, passwords and payloads too.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> before.heapsnapshot',
  ]
  static override args = {
    file: Args.string({ description: 'A new file (default: hubctl-TIME.heapsnapshot)', ignoreStdin: true }),
  }
  static override flags = { force: Flags.boolean({ summary: 'Even if the machine is short of memory for it' }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(DebugHeap)
    const api = await this.connect(flags)
    const saved = await saveDebugFile(args.file ?? debugFileName('heapsnapshot'), (signal) =>
      api.batches('debug.heap', { force: flags.force }, signal),
    )
    this.report(flags, saved, ({ file, bytes }) => `Wrote ${file} (${formatBytes(bytes)})`)
    this.printStatus('It holds whatever was in memory, passwords and payloads too. Take care whom you give it to.')
  }
}
