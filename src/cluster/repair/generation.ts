import type { Bus, StreamKind } from '../nats/bus.js'
import { noteKey, packNote, unpackNote } from '../retained/retained-format.js'

const KEY = noteKey('generation')
const PROBE = noteKey('probe')

/**
 * A stretch of the cluster's history in which NATS has lost nothing, as far as any node knows. Whoever notices a loss
 * begins the next. The logs and claims of an earlier one are not trusted.
 * It is noted in the `retained` stream, so that it goes missing if the start of that does.
 */
export interface Generation {
  /** When it began, on the wall clock. A later one has a higher id. */
  id: number
  /** Claims up to this revision are void. */
  claimsFrom: number
  /** That of its note. */
  seq: number
}

/** How far a node knows some streams to have come, in one generation. */
export type SeenPositions = { generation: number } & Partial<Record<StreamKind, number>>

export async function readGeneration(bus: Bus, signal: AbortSignal): Promise<Generation | undefined> {
  const note = await bus.last('retained', KEY, signal)
  return note === null ? undefined : { ...unpackNote<Generation>(note), seq: note.seq }
}

/** Returns the current generation, which is a new one if NATS lacks anything that the witnesses have seen. */
export async function establishGeneration(
  bus: Bus,
  witnesses: SeenPositions[],
  signal: AbortSignal,
): Promise<Generation> {
  const known = Math.max(0, ...witnesses.map(({ generation }) => generation))
  for (;;) {
    const current = await readGeneration(bus, signal)
    if (current !== undefined && current.id >= known) {
      const seen = witnesses.filter(({ generation }) => generation === current.id)
      if (!(await hasGoneBack(bus, seen, signal))) return current
    }
    // A node that knows no generation knows of no loss: the cluster is new, or of format 1, and its claims hold.
    const claimsFrom = known === 0 ? 0 : await probe(bus, 'claims', signal)
    const id = Math.max(Math.floor(bus.clock.wall()), known + 1)
    const seq = await bus.appendIf('retained', KEY, packNote({ id, claimsFrom }), current?.seq ?? 0, signal)
    if (seq !== undefined) return { id, claimsFrom, seq }
  }
}

async function hasGoneBack(bus: Bus, witnesses: SeenPositions[], signal: AbortSignal): Promise<boolean> {
  const behind = (['members', 'retained', 'stores'] as const).map(async (stream) => {
    const reached = Math.max(0, ...witnesses.map((witness) => witness[stream] ?? 0))
    // A probe moves the stream on, which could hide a loss from another node. So it is only for doubt.
    if (reached === 0 || (await bus.next(stream, '>', reached, signal)) !== null) return false
    return (await probe(bus, stream, signal)) <= reached
  })
  return (await Promise.all(behind)).includes(true)
}

/** The stream's next sequence number. It takes a write, because a server that is behind may answer a read. */
async function probe(bus: Bus, stream: StreamKind, signal: AbortSignal): Promise<number> {
  const seq = await bus.append(stream, PROBE, packNote({}), signal)
  await bus.remove(stream, seq)
  return seq
}
