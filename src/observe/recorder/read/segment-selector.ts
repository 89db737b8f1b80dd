import { Topic } from '../../../topics/topic.js'
import type { PastQuery } from '../../source/event-source.js'
import type { ClientRef } from '../../trace/lines.js'
import type { TraceSelector } from '../../trace/selector.js'
import { Index } from '../format/records.js'
import type { Segment } from './segment.js'

const UNKNOWN = 0
const WANTED = 1
const UNWANTED = 2

/** A `TraceSelector` for the numbered definitions of one segment. Each is judged once. */
export class SegmentSelector {
  private readonly verdicts: Uint8Array
  private readonly topic = new Topic()

  constructor(
    private readonly segment: Segment,
    private readonly selector: TraceSelector,
  ) {
    this.verdicts = new Uint8Array(segment.tags.length)
  }

  wantsTopic(number: number): boolean {
    if (this.verdicts[number] === UNKNOWN) this.verdicts[number] = this.judgeTopic(number) ? WANTED : UNWANTED
    return this.verdicts[number] === WANTED
  }

  /** For a sender or a recipient. */
  wantsClient(number: number): boolean {
    if (!this.selector.followsClient) return true
    if (this.verdicts[number] === UNKNOWN)
      this.verdicts[number] = this.selector.wantsClient(this.segment.json<ClientRef>(number)) ? WANTED : UNWANTED
    return this.verdicts[number] === WANTED
  }

  /** Whether a wanted message could have been copied by one of these routes. */
  mayFeed(number: number): boolean {
    return this.selector.mayFeed(this.segment.json(number))
  }

  hasWantedTopic(): boolean {
    const mayWant = (tag: number, number: number): boolean =>
      tag === Index.topic ? this.wantsTopic(number) : tag === Index.routes && this.mayFeed(number)
    return this.segment.tags.some(mayWant)
  }

  mayHaveClient({ client, user }: PastQuery): boolean {
    return [client, user].every(
      (name) => name === undefined || this.segment.mentions(Buffer.from(JSON.stringify(name))),
    )
  }

  private judgeTopic(number: number): boolean {
    if (this.selector.filters.length === 0) return true
    const topic = this.segment.pointAt(number, this.topic)
    return topic.check() === undefined && this.selector.wantsTopic(topic)
  }
}
