import { Writable } from 'node:stream'
import { columnsOf } from './text.js'

const CSI = '\u001b['
/** The alternate screen, with no cursor, and no wrapping should a terminal find a character wider than we do. */
const ENTER = `${CSI}?1049h${CSI}?25l${CSI}?7l`
const LEAVE = `${CSI}0m${CSI}?7h${CSI}?25h${CSI}?1049l`
const atOnce = (output: string): string => `${CSI}?2026h${output}${CSI}?2026l`

/**
 * Takes whole frames from Ink, and writes the lines that changed. Left to itself, Ink clears the terminal and its
 * scrollback for every frame that fills it.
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
    if (changes !== '') this.terminal.write(atOnce(changes))
  }

  /** It erases after the text, so that nothing blinks; but not after a full line, whose last column would go. */
  private lineAt(row: number, line: string): string {
    return `${CSI}${row + 1};1H${line}${columnsOf(line) < this.columns ? `${CSI}K` : ''}`
  }
}
