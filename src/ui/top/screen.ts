import { Writable } from 'node:stream'
import { columnsOf } from './widgets/text.js'

const CSI = '\u001b['
/**
 * Switches to the alternate screen, hides the cursor, and turns wrapping off in case a character is wider than
 * measured.
 */
const ENTER = `${CSI}?1049h${CSI}?25l${CSI}?7l`
const LEAVE = `${CSI}0m${CSI}?7h${CSI}?25h${CSI}?1049l`
const synchronised = (output: string): string => `${CSI}?2026h${output}${CSI}?2026l`

/**
 * Takes whole frames from Ink, and writes only the lines that changed. Ink itself would clear the terminal and its
 * scrollback for every frame that fills the screen.
 */
export class Screen extends Writable {
  private shown: string[] = []
  private open = true

  constructor(private readonly terminal: NodeJS.WriteStream) {
    super({ decodeStrings: false })
    terminal.write(ENTER)
    terminal.on('resize', this.resized)
    process.on('exit', this.restore)
  }

  /** A serial line reports a size of zero. */
  get columns(): number {
    return this.terminal.columns || 80
  }

  get rows(): number {
    return this.terminal.rows || 24
  }

  override _write(frame: string, _encoding: string, done: () => void): void {
    if (this.open && frame !== '') this.paint(frame.split('\n'))
    done()
  }

  readonly restore = (): void => {
    if (!this.open) return
    this.open = false
    this.terminal.off('resize', this.resized).write(LEAVE)
    process.off('exit', this.restore)
  }

  private readonly resized = (): void => {
    this.shown = []
    this.emit('resized')
  }

  private paint(frame: string[]): void {
    const lines = Array.from({ length: this.rows }, (_, row) => frame[row] ?? '')
    const changes = lines.map((line, row) => (line === this.shown[row] ? '' : this.lineAt(row, line))).join('')
    this.shown = lines
    if (changes !== '') this.terminal.write(synchronised(changes))
  }

  /** Erases after the text, to avoid flicker. A full line needs no erasing, and would lose its last column. */
  private lineAt(row: number, line: string): string {
    return `${CSI}${row + 1};1H${line}${columnsOf(line) < this.columns ? `${CSI}K` : ''}`
  }
}
