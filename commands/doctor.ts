import { clusterFlag } from '../src/ui/command/broker-command.js'
import { durationFlag } from '../src/ui/command/duration-flag.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { coverageNotes } from '../src/ui/trace/coverage-text.js'
import { renderFindings } from '../src/ui/views/findings.js'

export default class Doctor extends SourceCommand {
  static override summary = 'Find what is wrong with the broker and its clients'
  static override description =
    'Each finding has its evidence and its fix, worst first. It needs nothing switched on beforehand, and exits 1 if it finds anything.'
  static override examples = [
    '<%= config.bin %> doctor',
    '<%= config.bin %> doctor --since 12h',
    '<%= config.bin %> doctor --json',
  ]
  static override flags = {
    since: durationFlag({ summary: 'How far back to look (default: 15m)' }),
    cluster: clusterFlag,
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Doctor)
    const api = await this.source(flags)
    const report = await api.call('doctor.report', { since: flags.since, cluster: flags.cluster })
    this.report(flags, report.findings, renderFindings)
    for (const note of coverageNotes(report)) flags.json ? this.printStatus(note) : this.print(note)
    if (report.findings.length > 0) process.exitCode = 1
  }
}
