import { isoTime } from '../../text/phrases.js'
import type { SummaryLine } from '../source/event-source.js'
import type { EventCheck } from './event-check.js'
import type { Findings } from './findings.js'

/** Finds starts that followed a crash, a kill or a power cut. */
export class UncleanRestarts implements EventCheck {
  private restarts: { count: number; firstAt: number; lastAt: number; downSince?: string } | undefined
  private downSince: string | undefined

  take(line: SummaryLine, at: number): void {
    if (line.type === 'gap' && line.reason === 'down') this.downSince = line.time
    if (line.type !== 'broker-started' || line.clean || line.proxy) return
    const { count = 0, firstAt = at } = this.restarts ?? {}
    this.restarts = { count: count + 1, firstAt, lastAt: at, downSince: this.downSince }
  }

  report(findings: Findings): void {
    const { restarts } = this
    if (restarts === undefined) return
    findings.add('unclean-restart', restarts, () => ({
      summary: 'The broker was started again without having stopped in order: it crashed, was killed or lost power',
      evidence: [
        restarts.downSince && `last sign of life before: ${restarts.downSince}`,
        `started again: ${isoTime(restarts.lastAt)}`,
      ],
      fix: "Look in its log and the system's (an out-of-memory kill shows in `dmesg`). Stop it with SIGTERM, not kill -9.",
    }))
  }
}
