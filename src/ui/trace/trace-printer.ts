import {
  gatherTree,
  isProblem,
  type MessageLine,
  type TraceLine,
  type TraceOptions,
} from '../../observe/trace/lines.js'
import { jsonLine } from '../command/command.js'
import { DateLines } from './date-lines.js'
import { CSV_HEADER, csvOf } from './trace-csv.js'
import { renderEvent, renderMessage, renderNodeChange, renderSkipped } from './trace-text.js'

/** Renders trace lines, a whole tree at a time, until `count` have been shown. */
export class TracePrinter {
  shown = 0
  private readonly dates = new DateLines()
  private readonly tree: MessageLine[] = []

  constructor(
    private readonly options: TraceOptions & { json?: boolean; csv?: boolean; full?: boolean; count?: number },
  ) {}

  get done(): boolean {
    return this.tree.length === 0 && this.shown >= (this.options.count ?? Number.POSITIVE_INFINITY)
  }

  /** What to print for these lines. */
  take(lines: TraceLine[]): string {
    let output = ''
    for (const line of lines) {
      if (this.done) break
      if (this.counts(line)) this.shown++
      const text = this.textOf(line)
      if (text !== undefined) output += `${text}\n`
    }
    return output
  }

  private counts(line: TraceLine): boolean {
    if (this.options.packets) return line.type === 'packet'
    return line.type === 'message' || (this.options.problems === true && 'time' in line && isProblem(line))
  }

  private textOf(line: TraceLine): string | undefined {
    const tree = line.type === 'message' ? gatherTree(this.tree, line) : undefined
    if (this.options.json) return jsonLine(line)
    if (this.options.csv) return line.type === 'attached' ? CSV_HEADER : csvOf(line)
    if (line.type === 'message')
      return tree && this.dates.before(line) + renderMessage(tree, undefined, this.options.full)
    if (line.type === 'skipped') return renderSkipped(line.count)
    if (line.type === 'node-attached' || line.type === 'node-lost') return renderNodeChange(line)
    return 'time' in line ? this.dates.before(line) + renderEvent(line) : undefined
  }
}
