import { inParallel } from '../../pacing/in-parallel.js'
import type { Member } from '../member.js'
import { tokenOf } from '../nats/bus.js'
import type { RetainedCopy } from '../retained/retained-copy.js'

const READ_AT_ONCE = 32

/** Sequence numbers that a node had reached while NATS was known to be intact. */
export interface Checkpoint {
  claims: number
  retained: number
}

// Whether NATS still has a node's latest writes. The length of a stream cannot show that, because other nodes may have
// written as much as was lost.

export async function hasLatestClaims(member: Member, checkpoint: Checkpoint): Promise<boolean> {
  const { bus, claims, lease, signal, store } = member
  let intact = true
  const check = async ([clientId, revision]: [string, number]): Promise<void> => {
    let givenUp = false
    const found = await bus.confirmLast('claims', tokenOf(clientId), signal, (last) => {
      if (!intact || (last !== null && last.seq >= revision && last.data.toString() === store)) return true
      givenUp = claims.held.get(clientId) !== revision
      return givenUp
    })
    intact &&= found
    // This claim stood for all older ones, and now proves nothing, so the one before it has to.
    if (!givenUp || revision > checkpoint.claims) return
    const before = since(claims.held, revision - 1).find(([, seq]) => seq < revision)
    if (before !== undefined) await check(before)
  }
  await inParallel(since(claims.held, checkpoint.claims), READ_AT_ONCE, check)
  // A member that has been taken over has lost its claims with no fault of NATS.
  if (!intact) await lease.verify()
  return intact
}

export async function hasLatestRetained(member: Member, copy: RetainedCopy, checkpoint: Checkpoint): Promise<boolean> {
  const { bus, signal } = member
  let intact = true
  await inParallel(since(copy.sequenceNumbers(), checkpoint.retained), READ_AT_ONCE, async ([topic, seq]) => {
    const found = await bus.confirmLast(
      'retained',
      tokenOf(topic),
      signal,
      (last) => !intact || copy.agreesWith(topic, seq, last),
    )
    intact &&= found
  })
  return intact
}

/** The entries after the position, and the last one before it: NATS loses an older one only along with that one. */
function since(sequenceNumbers: Map<string, number>, position: number): [string, number][] {
  let from = 1
  for (const seq of sequenceNumbers.values()) if (seq <= position && seq > from) from = seq
  return [...sequenceNumbers].filter(([, seq]) => seq >= from)
}
