import type { Bus, StreamKind } from '../nats/bus.js'
import { noteKey, packNote, unpackNote } from '../retained/retained-format.js'

const KEY = noteKey('generation')
const PROBE = noteKey('probe')

/**
 * A period in which NATS has lost no data, as far as any node knows. A node that notices a loss begins the next
 * generation. The logs and claims of an earlier one are not trusted.
 * It is recorded in a note in the `retained` stream, so it disappears if that stream loses its start.
 */
export interface Generation {
  /** When it began, on the wall clock. A later one has a higher id. */
  id: number
  /** Claims up to this revision are void. */
  claimsFrom: number
  /** The sequence number of its note. */
  seq: number
}

/** The highest sequence numbers that a node has seen in some streams, during one generation. */
export type SeenPositions = { generation: number } & Partial<Record<StreamKind, number>>

export async function readGeneration(bus: Bus, signal: AbortSignal): Promise<Generation | undefined> {
  const note = await bus.last('retained', KEY, signal)
  return note === null ? undefined : { ...unpackNote<Generation>(note), seq: note.seq }
}

/** Returns the current generation, and begins a new one if any stream is behind a position that was seen. */
export async function establishGeneration(
  bus: Bus,
  positions: SeenPositions[],
  signal: AbortSignal,
): Promise<Generation> {
  const known = Math.max(0, ...positions.map(({ generation }) => generation))
  for (;;) {
    const current = await readGeneration(bus, signal)
    if (current !== undefined && current.id >= known) {
      const seen = positions.filter(({ generation }) => generation === current.id)
      if (!(await isBehind(bus, seen, signal))) return current
    }
    // With no known generation there is no known loss: the cluster is new or of format 1, so its claims are valid.
    const claimsFrom = known === 0 ? 0 : await probe(bus, 'claims', signal)
    const id = Math.max(Math.floor(bus.clock.wall()), known + 1)
    const seq = await bus.appendIf('retained', KEY, packNote({ id, claimsFrom }), current?.seq ?? 0, signal)
    if (seq !== undefined) return { id, claimsFrom, seq }
  }
}

async function isBehind(bus: Bus, positions: SeenPositions[], signal: AbortSignal): Promise<boolean> {
  const behind = (['members', 'claims', 'retained', 'stores'] as const).map(async (stream) => {
    const reached = Math.max(0, ...positions.map((position) => position[stream] ?? 0))
    // A probe advances the stream, which could hide a loss from another node. So probe only if the read finds nothing.
    if (reached === 0 || (await bus.next(stream, '>', reached, signal)) !== null) return false
    return (await probe(bus, stream, signal)) <= reached
  })
  return (await Promise.all(behind)).includes(true)
}

/** Finds the stream's next sequence number by a write, because a read may be stale. */
async function probe(bus: Bus, stream: StreamKind, signal: AbortSignal): Promise<number> {
  const seq = await bus.append(stream, PROBE, packNote({}), signal)
  await bus.remove(stream, seq)
  return seq
}
