import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { DoctorReport } from '../../../observe/doctor/doctor.js'
import type { Finding } from '../../../observe/doctor/findings.js'
import { plural } from '../../layout/format.js'
import { coverageNotes } from '../../trace/coverage-text.js'
import { findingLabel, renderFinding, renderFindings, summaryText } from '../../views/findings.js'
import type { KeyBinding, PaneSize, View, ViewContext, ViewLoad } from '../view.js'
import { DetailPane } from '../widgets/detail-pane.js'
import { ListCursor } from '../widgets/list-cursor.js'
import { inside, Panel, split } from '../widgets/panel.js'
import { dotted, fit, fold, listRow } from '../widgets/text.js'

const LABEL_WIDTH = 22

/** Doctor's findings, worst first, with the evidence and fix of the chosen one. */
export class DoctorView implements View {
  readonly title = 'Doctor'
  private readonly cursor = new ListCursor()
  private readonly detail = new DetailPane()
  private findings: Finding[] | undefined
  private coverage: Pick<DoctorReport, 'gaps' | 'blindSpots'> = { gaps: [], blindSpots: [] }

  constructor(private readonly context: ViewContext) {}

  async load({ api, signal, refresh }: ViewLoad): Promise<void> {
    if (!refresh) return
    const report = await api.call('doctor.report', { cluster: this.context.cluster }, signal)
    this.findings = report.findings
    this.coverage = report
  }

  bindings(): KeyBinding[] {
    return this.findings?.length ? this.detail.bindings([this.cursor.binding()]) : []
  }

  draw(size: PaneSize): ReactNode {
    const { findings, cursor } = this
    if (!findings?.length) {
      const lines = [findings ? renderFindings([]) : chalk.dim('Examining…'), ...this.notes(inside(size).width - 1)]
      return <Panel {...size} title="Doctor" lines={lines} />
    }
    const room = split(size, Math.max(Math.ceil(size.height / 2), size.height - findings.length - 2))
    const { width, height } = inside(room.list)
    cursor.frame(findings.length, height)
    const lines = cursor
      .visible(findings)
      .map((finding, at) =>
        listRow(
          `${fit(findingLabel(finding), LABEL_WIDTH)}${summaryText(finding)}`,
          width,
          cursor.top + at === cursor.index,
        ),
      )
    const note = dotted(chalk.dim(`${plural(findings.length, 'finding')}, worst first`), cursor.place)
    const list = <Panel {...room.list} list title="Doctor" note={note} lines={lines} />
    return this.detail.draw(size, room, list, 'Evidence and fix', (columns) => [
      ...fold(renderFinding(findings[cursor.index], columns), columns, 6),
      '',
      ...this.notes(columns),
    ])
  }

  private notes(columns: number): string[] {
    return coverageNotes(this.coverage, columns).flatMap((note) => fold(note, columns, 2))
  }
}
