import type { TraceLine } from '../../observe/trace/lines.js'
import { ProgressLine } from '../command/progress.js'

/** Shows how much of the recording has been searched, while the search has nothing else to show. */
export class SearchProgress {
  readonly shown = process.stderr.isTTY || undefined
  private readonly line = new ProgressLine()
  private readonly nodes = new Map<string, { done: number; total: number }>()

  /** Returns the lines that are to be printed. */
  take(lines: TraceLine[]): TraceLine[] {
    if (!this.shown) return lines
    const rest = lines.filter((line) => line.type !== 'progress' || !this.nodes.set(line.node, line))
    const sum = (field: 'done' | 'total'): number =>
      [...this.nodes.values()].reduce((all, each) => all + each[field], 0)
    const sharesTerminal = process.stdout.isTTY && rest.length > 0
    if (sharesTerminal || sum('done') === sum('total')) this.erase()
    else this.line.show(`Searching the recording: ${Math.floor((100 * sum('done')) / sum('total'))}%`)
    return rest
  }

  erase(): void {
    this.line.erase()
  }
}
