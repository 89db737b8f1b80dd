import type { ApiClient } from '../src/api/client/client.js'
import type { Observed } from '../src/api/observer/observed.js'
import { isRecorded } from '../src/observe/source/event-source.js'
import { clusterFlag } from '../src/ui/command/broker-command.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { timeFlag } from '../src/ui/command/time-flag.js'
import { listeningFlags } from '../src/ui/command/url-flags.js'
import { coverageNotes } from '../src/ui/trace/coverage-text.js'
import { ReadProgress } from '../src/ui/trace/read-progress.js'
import { renderFindings } from '../src/ui/views/findings.js'

export default class Doctor extends SourceCommand {
  static override summary = 'Find what is wrong with the broker and its clients'
  static override description =
    'Each finding has its evidence and its fix, worst first. It needs nothing switched on beforehand, and exits 1 if it finds anything.'
  static override examples = [
    '<%= config.bin %> doctor',
    '<%= config.bin %> doctor --since 12h',
    '<%= config.bin %> doctor --from incident.bundle',
    '<%= config.bin %> doctor --url mqtt://broker --for 1m',
    '<%= config.bin %> doctor --json',
  ]
  static override flags = {
    since: timeFlag({ summary: 'How far back to look: 12h, 03:00 or an ISO time (default: 15m; all of a file)' }),
    cluster: clusterFlag,
    ...listeningFlags,
  }

  private readonly progress = new ReadProgress('Examining the recording')

  protected override serve(observed: Observed): Promise<ApiClient> {
    return super.serve(
      isRecorded(observed.source.info) ? { ...observed, source: this.progress.watch(observed.source) } : observed,
    )
  }

  async run(): Promise<void> {
    const { flags } = await this.parse(Doctor)
    const api = await this.source(flags)
    const report = await api
      .call('doctor.report', { since: flags.since, cluster: flags.cluster })
      .finally(() => this.progress.erase())
    this.report(flags, report.findings, renderFindings)
    for (const note of coverageNotes(report)) flags.json ? this.printStatus(note) : this.print(note)
    if (report.findings.length > 0) process.exitCode = 1
  }
}
