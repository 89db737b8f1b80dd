import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { formatBytes, plural } from '../../src/ui/layout/format.js'
import { backUpCluster } from '../../src/ui/tasks/cluster-backup.js'

export default class ClusterBackup extends BrokerCommand {
  static override summary =
    "Copy every node's sessions, backlogs and dead letters, and the retained messages, into a folder"
  static override description =
    'The cluster keeps running. It fails if a node does not answer. The result is an ordinary data folder: ' +
    '`cluster restore` reads it, and a broker can also run on it alone.'
  static override examples = ['<%= config.bin %> <%= command.id %> backups/monday']
  static override args = {
    dir: Args.string({ description: 'A new or empty folder', required: true, ignoreStdin: true }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ClusterBackup)
    const report = await backUpCluster(await this.connect(flags), args.dir)
    const what = `${plural(report.sessions, 'session')} and ${plural(report.retained, 'retained message')}`
    this.report(flags, report, ({ to, fileBytes }) => `Copied ${what} to ${printable(to)} (${formatBytes(fileBytes)})`)
  }
}
