import { inParallel } from '../../pacing/in-parallel.js'
import type { Bus, StreamKind } from './bus.js'
import type { StreamMessage } from './nats.js'

const MAX_STRIPES = 32
const STRIPE_MESSAGES = 4
const REMOVED_AT_ONCE = 32

interface Stripe {
  messages: StreamMessage[]
  /** `cut`: the stripe has more messages than were read. `end`: the stream has no more. */
  stop?: 'cut' | 'end'
}

/**
 * Reads the messages of some subjects in order, from a sequence number to the end of the stream.
 *
 * Each message is requested from the stream's leader. A consumer is faster (see `Nats.bulkRead`), but NATS may put it
 * on a replica that is behind, and cannot create one during an election. Several ranges of sequence numbers, called
 * stripes, are read at once so that the round trips overlap.
 */
export async function* scan(
  bus: Bus,
  stream: StreamKind,
  key: string,
  start: number,
  signal: AbortSignal,
): AsyncGenerator<StreamMessage> {
  async function read(from: number, to: number): Promise<Stripe> {
    const messages: StreamMessage[] = []
    for (let seq = from; seq < to; ) {
      if (messages.length === STRIPE_MESSAGES) return { messages, stop: 'cut' }
      const message = await bus.next(stream, key, seq, signal)
      if (message === null) return { messages, stop: 'end' }
      if (message.seq < to) messages.push(message)
      seq = message.seq + 1
    }
    return { messages }
  }

  let from = start
  let width = STRIPE_MESSAGES
  for (let count = 1; ; count = Math.min(2 * count, MAX_STRIPES)) {
    const first = await bus.next(stream, key, from, signal)
    if (first === null) return
    yield first
    from = first.seq + 1
    const starts = Array.from({ length: count }, (_, index) => from + index * width)
    const stripes = await Promise.all(starts.map((at) => read(at, at + width)))
    let found = 0
    for (const { messages, stop } of stripes) {
      yield* messages
      found += messages.length
      // A key may be rewritten after a later stripe has found the end, so only the first stripe can end the scan.
      if (stop === 'end' && from === starts[0]) return
      if (stop === undefined) from += width
      else {
        from = (messages.at(-1)?.seq ?? from - 1) + 1
        break
      }
    }
    if (stripes.some(({ stop }) => stop === 'cut')) width = Math.max(STRIPE_MESSAGES, Math.ceil(width / 2))
    else if (found < count) width *= 2
  }
}

/**
 * Removes the messages of some subjects, or those up to a sequence number, one by one.
 * A purge would be quicker, but a replica before NATS 2.9.18 replays it against the whole stream when it restarts.
 */
export async function removeAll(
  bus: Bus,
  stream: StreamKind,
  key: string,
  signal: AbortSignal,
  upTo = Number.POSITIVE_INFINITY,
): Promise<void> {
  const found: number[] = []
  const removeFound = (): Promise<void> =>
    inParallel(found.splice(0), REMOVED_AT_ONCE, (seq) => bus.remove(stream, seq))
  for await (const { seq } of scan(bus, stream, key, 1, signal)) {
    if (seq > upTo) break
    if (found.push(seq) === REMOVED_AT_ONCE) await removeFound()
  }
  await removeFound()
}
