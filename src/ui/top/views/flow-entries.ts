import chalk from 'chalk'
import { gatherTree, isProblem, type MessageLine, type Stamp, type TraceLine } from '../../../observe/trace/lines.js'
import { printable } from '../../../text/printable.js'
import { plural } from '../../layout/format.js'
import { localClock } from '../../layout/local-time.js'
import { payloadText } from '../../trace/message-tree.js'
import { renderEvent, renderMessage } from '../../trace/trace-text.js'
import { plain } from '../widgets/text.js'

/** One row of the flow, and what `trace` would print for it. Only text is kept, so large payloads are freed. */
export interface FlowEntry {
  /** On the wall clock. */
  at: number
  time: string
  /** Set for a message. */
  cells?: { topic: string; from: string; outcome: string; payload: string }
  /** Set for any other event. */
  event?: string
  tree: string[]
}

const TREE_LINES = 60
const LINE_LENGTH = 1000

/** Joins a message with its copies, and leaves out successful deliveries. */
export class FlowReader {
  private readonly tree: MessageLine[] = []

  /** `columns` is the width available for the tree. */
  read(line: TraceLine, columns: number): FlowEntry | undefined {
    if (!('time' in line)) return undefined
    if (line.type === 'delivery' && !isProblem(line)) return undefined
    if (line.type !== 'message') {
      const [unbroken] = entryOf(line, renderEvent(line, Infinity)).tree
      return structuredClone({
        ...entryOf(line, renderEvent(line, columns)),
        event: unbroken.slice(unbroken.indexOf(' ') + 1),
      })
    }
    const hops = gatherTree(this.tree, line)
    if (hops === undefined) return undefined
    const [first] = hops
    const cells = {
      topic: chalk.cyan(printable(first.topic.slice(0, LINE_LENGTH))),
      from: printable((first.from.clientId ?? first.from.kind).slice(0, LINE_LENGTH)),
      outcome: outcomeText(hops),
      payload: `${first.retain ? chalk.yellow('R ') : ''}${payloadText(first, Infinity)}`,
    }
    // Copied, because a slice of a string keeps the whole string in memory.
    return structuredClone({ ...entryOf(first, renderMessage(hops, columns)), cells })
  }
}

function entryOf({ time }: Stamp, rendered: string): FlowEntry {
  const tree = rendered
    .split('\n', TREE_LINES)
    .map((line) => (line.length > LINE_LENGTH ? `${plain(line).slice(0, LINE_LENGTH)}…` : line))
  return { at: Date.parse(time), time: localClock(time), tree }
}

/** The worst outcome of the message or any of its copies. */
function outcomeText(hops: MessageLine[]): string {
  const refused = hops.find(({ outcome }) => outcome === 'denied' || outcome === 'dropped')
  if (refused) return chalk.red(`✗ ${refused.outcome}`)
  const deliveries = hops.flatMap((hop) => hop.deliveries).filter(({ code }) => code !== 'no-local')
  const count = (...outcomes: string[]): number => deliveries.filter(({ outcome }) => outcomes.includes(outcome)).length
  const [missed, queued, sent] = [count('dropped', 'denied'), count('queued'), count('sent')]
  if (missed > 0) return chalk.red(`✗ ${missed} missed`)
  if (queued > 0) return chalk.yellow(`… ${queued} queued`)
  if (sent > 0) return chalk.green(`→ ${sent} sent`)
  if (hops[0].outcome === 'routed')
    return chalk.green(hops.length > 1 ? `↳ ${plural(hops.length - 1, 'copy', 'copies')}` : '→ routed')
  return (hops[0].retain ? chalk.dim : chalk.yellow)('∅ nobody')
}
