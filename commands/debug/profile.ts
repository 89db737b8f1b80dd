import { Args } from '@oclif/core'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { durationFlag } from '../../src/ui/command/duration-flag.js'
import { formatBytes, formatDuration } from '../../src/ui/layout/format.js'
import { debugFileName, saveDebugFile } from '../../src/ui/tasks/debug-file.js'

export default class DebugProfile extends BrokerCommand {
  static override summary = "Write a CPU profile of the running broker, for Chrome's developer tools"
  static override description = 'Only the user who runs the broker can, on its machine. The broker serves meanwhile.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> busy.cpuprofile --for 30s',
  ]
  static override args = {
    file: Args.string({ description: 'A new file (default: hubctl-TIME.cpuprofile)', ignoreStdin: true }),
  }
  static override flags = { for: durationFlag({ summary: 'How long to profile (default: 10s)' }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(DebugProfile)
    const api = await this.connect(flags)
    const durationMs = flags.for ?? 10_000
    const saved = await saveDebugFile(args.file ?? debugFileName('cpuprofile'), (signal) => {
      this.printStatus(`Profiling for ${formatDuration(durationMs)}…`)
      return api.batches('debug.profile', { durationMs }, signal)
    })
    this.report(flags, saved, ({ file, bytes }) => `Wrote ${file} (${formatBytes(bytes)})`)
  }
}
