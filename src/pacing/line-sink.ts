import type { Slices } from './slices.js'

/** Where a stream's lines go. */
export interface LineSink<Line> {
  /** Never throws or blocks. The line is serialised immediately, and sent with the other lines of the same turn. */
  write(line: Line): void
  /** The reader is behind: wait for `drained`, or skip lines. */
  readonly congested: boolean
  /** Roughly how many bytes are waiting for the reader. */
  readonly waiting: number
  /** Also resolves once `signal` aborts. */
  drained(): Promise<void>
  /** Aborts when the reader leaves or the broker stops. */
  readonly signal: AbortSignal
  /** Resolves when `signal` aborts. */
  readonly closed: Promise<void>
}

/**
 * Sends the line of each item that has one. It waits for a slow reader, and yields to the event loop between slices.
 */
export async function sendEach<Item, Line>(
  items: Iterable<Item>,
  lineOf: (item: Item) => Line | undefined,
  sink: LineSink<Line>,
  slices: Slices,
): Promise<void> {
  for (const item of items) {
    const line = lineOf(item)
    if (line !== undefined) sink.write(line)
    if (sink.congested) await sink.drained()
    if (slices.due()) await slices.pause()
  }
}
