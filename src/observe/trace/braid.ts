import { Lately } from '../../pacing/lately.js'
import { Topic } from '../../topics/topic.js'
import { type DeliveryFacts, type Facts, gatherTree, type MessageLine, type Stamp, type TraceLine } from './lines.js'
import type { Selector } from './selector.js'

/** How long news of a delivery waits for its message, which that node may have skipped or had no reason to show. */
const PATIENCE_MS = 500

/** Makes one trace of those of several nodes: a tree stays whole, and comes before what other nodes tell of it. */
export class Braid {
  private readonly shown = new Lately<string, true>()
  /** By message id, the oldest first. */
  private readonly early = new Map<string, { at: number; lines: (DeliveryFacts & Stamp)[] }>()

  constructor(
    private readonly selector: Selector,
    private readonly cluster: string | undefined,
    private readonly write: (line: TraceLine) => void,
  ) {}

  /** Returns the function that takes one node's live lines. */
  strand(): (line: TraceLine) => void {
    const tree: MessageLine[] = []
    return (line) => {
      if ('time' in line) line.cluster = this.cluster
      if (line.type === 'delivery') this.takeDelivery(line)
      else if (line.type !== 'message') this.write(line)
      else this.show(gatherTree(tree, line) ?? [])
    }
  }

  releaseOverdue(): void {
    for (const [id, { at, lines }] of this.early) {
      if (performance.now() - at < PATIENCE_MS) return
      this.early.delete(id)
      // A node tells of each route's copy, since it cannot know whether the original was wanted.
      for (const line of lines) if (this.selector.wantsTopic(Topic.of(line.topic as string))) this.write(line)
    }
  }

  /** The nodes' pasts as one. A topic's last message is known wherever it was delivered, and is told once. */
  inOrder(past: TraceLine[]): TraceLine[] {
    const lines = past
      .filter((line) => 'time' in line)
      .sort((one, other) => Date.parse(one.time) - Date.parse(other.time))
    const isLast = (line: Facts): line is MessageLine => line.type === 'message' && /:last-\d+$/.test(line.id)
    const lasts = new Map(lines.filter(isLast).map((line) => [line.topic, line]))
    return lines
      .filter((line) => !isLast(line) || lasts.get(line.topic) === line)
      .map((line) => Object.assign(line, { cluster: this.cluster }))
  }

  private takeDelivery(line: DeliveryFacts & Stamp): void {
    const { id, node } = line
    if (id === undefined || id.startsWith(`${node}:`) || this.shown.get(id)) return this.write(line)
    const held = this.early.get(id) ?? { at: performance.now(), lines: [] }
    this.early.set(id, held)
    held.lines.push(line)
  }

  private show(tree: MessageLine[]): void {
    for (const line of tree) this.write(line)
    for (const { id } of tree) {
      this.shown.set(id, true)
      for (const line of this.early.get(id)?.lines ?? []) this.write(line)
      this.early.delete(id)
    }
  }
}
