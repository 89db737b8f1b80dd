import { BoundedCache } from '../../pacing/bounded-cache.js'
import { Topic } from '../../topics/topic.js'
import { type DeliveryFacts, gatherTree, type MessageLine, type Stamp, type TraceLine } from './lines.js'
import type { TraceSelector } from './selector.js'

/** How long a delivery line waits for its message, which the publisher's node may have skipped or filtered out. */
const REORDER_TIMEOUT_MS = 500

/** Merges the traces of several nodes. A message's tree stays whole, and precedes other nodes' lines about it. */
export class TraceMerger {
  private readonly shown = new BoundedCache<string, true>()
  /** Delivery lines that arrived before their message, by message id, oldest first. */
  private readonly early = new Map<string, { at: number; lines: (DeliveryFacts & Stamp)[] }>()

  constructor(
    private readonly selector: TraceSelector,
    private readonly cluster: string | undefined,
    private readonly write: (line: TraceLine) => void,
  ) {}

  /** Returns a function that takes the lines of one node. */
  addNode(): (line: TraceLine) => void {
    const tree: MessageLine[] = []
    return (line) => {
      if ('time' in line) line.cluster = this.cluster
      // The past goes by faster than the clock.
      const now = 'time' in line && line.past ? Date.parse(line.time) : undefined
      if (now !== undefined && this.early.size > 0) this.releaseOverdue(now)
      if (line.type === 'delivery') this.takeDelivery(line, now ?? performance.now())
      else if (line.type !== 'message') this.write(line)
      else this.show(gatherTree(tree, line) ?? [])
    }
  }

  releaseOverdue(now = performance.now()): void {
    for (const [id, { at, lines }] of this.early) {
      if (now - at < REORDER_TIMEOUT_MS) return
      this.early.delete(id)
      // A node reports every route's copy, because it cannot know whether the original matched the trace.
      for (const line of lines) if (this.selector.wantsTopic(Topic.of(line.topic as string))) this.write(line)
    }
  }

  private takeDelivery(line: DeliveryFacts & Stamp, now: number): void {
    const { id, node } = line
    if (id === undefined || id.startsWith(`${node}:`) || this.shown.get(id)) return this.write(line)
    const held = this.early.get(id) ?? { at: now, lines: [] }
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
