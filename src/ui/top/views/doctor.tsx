import chalk from 'chalk'
import type { ReactNode } from 'react'
import type { Finding } from '../../../observe/doctor/findings.js'
import { printable } from '../../../text/printable.js'
import { findingLabel, renderFinding, renderFindings } from '../../findings.js'
import { plural } from '../../format.js'
import { Cursor } from '../cursor.js'
import { Detail } from '../detail.js'
import { inside, Panel, split } from '../panel.js'
import { dotted, fit, fold, listRow } from '../text.js'
import type { Binding, Host, Loading, Size, View } from '../view.js'

const LABEL_WIDTH = 22

/** Doctor's findings, worst first, with the evidence and fix of the chosen one. */
export class DoctorView implements View {
  readonly title = 'Doctor'
  private readonly cursor = new Cursor()
  private readonly detail = new Detail()
  private findings: Finding[] | undefined

  constructor(private readonly host: Host) {}

  async load({ api, signal, refresh }: Loading): Promise<void> {
    if (refresh) this.findings = await api.call('doctor', { cluster: this.host.cluster }, signal)
  }

  bindings(): Binding[] {
    return this.findings?.length ? this.detail.bindings([this.cursor.binding()]) : []
  }

  draw(size: Size): ReactNode {
    const { findings, cursor } = this
    if (!findings?.length) {
      return <Panel {...size} title="Doctor" lines={[findings ? renderFindings([]) : chalk.dim('Examining…')]} />
    }
    const room = split(size, Math.max(Math.ceil(size.height / 2), size.height - findings.length - 2))
    const { width, height } = inside(room.list)
    cursor.frame(findings.length, height)
    const lines = cursor
      .inSight(findings)
      .map((finding, at) =>
        listRow(
          `${fit(findingLabel(finding), LABEL_WIDTH)}${printable(finding.summary)}`,
          width,
          cursor.top + at === cursor.index,
        ),
      )
    const note = dotted(chalk.dim(`${plural(findings.length, 'finding')}, worst first`), cursor.place)
    const list = <Panel {...room.list} list title="Doctor" note={note} lines={lines} />
    return this.detail.draw(size, room, list, 'Evidence and fix', (columns) =>
      fold(renderFinding(findings[cursor.index], columns), columns, 6),
    )
  }
}
