import type { Bus } from '../nats/bus.js'
import type { NodeState } from '../replication/node-state.js'
import { noteKey, packNote } from '../retained/retained-format.js'
import { establishGeneration } from './generation.js'

/**
 * A note that a node writes behind its retained messages, and whose sequence number it saves with them. NATS loses a
 * stream's end, so while it has the mark it has them all. The messages cannot show that, as any node may replace them.
 */
export class RetainedMark {
  constructor(
    private readonly bus: Bus,
    private readonly state: NodeState,
    private readonly signal: AbortSignal,
  ) {}

  /** Whether NATS still has the saved mark. If not, a new generation has begun by the time this resolves. */
  async verify(): Promise<boolean> {
    const { mark = 0 } = this.state.positions
    if (mark === 0 || ((await this.bus.last('retained', this.key, this.signal))?.seq ?? 0) >= mark) return true
    // That read may have been stale, but a write cannot be.
    return (await this.advance()) !== undefined
  }

  /** Returns the new mark's sequence number. If NATS has lost the saved one, this begins a new generation instead. */
  async advance(): Promise<number | undefined> {
    const { bus, key, signal } = this
    const { positions } = this.state
    for (let expected = positions.mark ?? 0; ; ) {
      const seq = await bus.appendIf('retained', key, packNote({}), expected, signal)
      if (seq !== undefined) {
        positions.mark = Math.max(seq, positions.mark ?? 0)
        return seq
      }
      // A later mark was not saved before a crash, or comes from a takeover on this node.
      const tried = expected
      const hasLater = await bus.confirmLast('retained', key, signal, (last) => {
        expected = last?.seq ?? 0
        return expected > tried
      })
      if (!hasLater) break
    }
    await establishGeneration(bus, [{ generation: positions.generation + 1 }], signal)
    return undefined
  }

  private get key(): string {
    return noteKey(`mark-${this.state.history.id}`)
  }
}
