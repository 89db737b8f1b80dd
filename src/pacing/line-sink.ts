import type { Slices } from './slices.js'

/** Where a stream's lines go. */
export interface LineSink<Line> {
  /** Never throws or blocks. The line is serialised at once, and leaves with the others of its turn. */
  write(line: Line): void
  /** The reader is behind: wait for `drained`, or skip lines. */
  readonly congested: boolean
  /** Roughly the bytes that wait for the reader. */
  readonly waiting: number
  /** Also resolves once `signal` aborts. */
  drained(): Promise<void>
  /** Aborts when the reader leaves or the broker stops. */
  readonly signal: AbortSignal
  /** Resolves when `signal` aborts. */
  readonly closed: Promise<void>
}

/** Sends a line for each item that has one, no faster than the reader takes them, and in slices. */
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
