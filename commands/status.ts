import { Flags } from '@oclif/core'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { renderStatus } from '../src/ui/views/status.js'

export default class Status extends BrokerCommand {
  static override summary = 'Show what the running broker holds and is doing'
  static override description = 'It exits 1 if no broker is running.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --runtime',
    '<%= config.bin %> <%= command.id %> --json',
  ]
  static override flags = {
    runtime: Flags.boolean({ summary: 'Add CPU, heap, garbage collection, event-loop lag and descriptors' }),
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Status)
    const api = await this.connect(flags)
    const status = await api.call('status', {})
    const runtime = flags.runtime ? await api.call('status.runtime', {}) : undefined
    this.report(flags, { ...status, runtime }, renderStatus)
  }
}
