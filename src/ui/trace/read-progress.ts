import type { EventSource } from '../../observe/source/event-source.js'
import { ProgressLine } from '../command/progress.js'
import { plural } from '../layout/format.js'

const REDRAW_MS = 250

/** Shows how many events have been read from a source in this process, for work that prints nothing until its end. */
export class ReadProgress {
  private readonly line = new ProgressLine()
  private events = 0
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly label: string) {}

  /** Returns a source to read in place of this one. */
  watch(source: EventSource): EventSource {
    // A filtered search may find nothing for seconds, so drawing does not wait for events.
    this.timer = setInterval(() => this.line.show(`${this.label}: ${plural(this.events, 'event')}`), REDRAW_MS).unref()
    return {
      info: source.info,
      past: (query, signal) => this.count(source.past(query, signal)),
      summary: (query, signal) => this.count(source.summary(query, signal)),
    }
  }

  erase(): void {
    clearInterval(this.timer)
    this.line.erase()
  }

  private async *count<Line>(batches: AsyncIterable<Line[]>): AsyncGenerator<Line[]> {
    for await (const lines of batches) {
      this.events += lines.length
      yield lines
    }
  }
}
