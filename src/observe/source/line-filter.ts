import { DROPS } from '../../broker/model/drops.js'
import { BoundedCache } from '../../pacing/bounded-cache.js'
import { covers } from '../../topics/filter.js'
import { type ClientRef, type Facts, gatherTree, isProblem, type MessageLine, type Stamp } from '../trace/lines.js'
import type { TraceSelector } from '../trace/selector.js'

type EventLine = Facts & Stamp

const NONE: EventLine[] = []

/** Picks a trace's lines out of a stream of all lines, as the broker's live trace does from its plans. */
export class LineFilter {
  private readonly tree: MessageLine[] = []
  /** Messages that were shown, and whether with all their recipients. What happens to them later is shown too. */
  private readonly shown = new BoundedCache<string, boolean>()

  /** A delivery names no user, so a trace of one user learns its clients from their connects. */
  private readonly users = new BoundedCache<string, string | undefined>()

  constructor(readonly selector: TraceSelector) {}

  learn({ clientId = '', username }: ClientRef): void {
    if (this.selector.followsClient) this.users.set(clientId, username)
  }

  /** The lines to show now. A message's tree is held back until it is whole. */
  take(line: EventLine): EventLine[] {
    if (line.type === 'connected') this.learn(line)
    if (line.type !== 'message') return this.wantsEvent(line) ? [line] : NONE
    const tree = gatherTree(this.tree, line)
    return tree === undefined ? NONE : this.select(tree)
  }

  private wantsEvent(line: Exclude<EventLine, MessageLine>): boolean {
    const { selector } = this
    if (line.type === 'gap') return true
    if (line.type === 'packet') return selector.packets && selector.wantsClient(line)
    if (line.type === 'delivery' && line.id !== undefined && this.shown.get(line.id))
      return !selector.problems || isProblem(line)
    return selector.wants(line, line.type === 'delivery' ? this.recipientOf(line) : line)
  }

  private select(tree: MessageLine[]): MessageLine[] {
    const { selector } = this
    const [first] = tree
    if (!tree.some(({ topic }) => this.wantsTopic(topic)) && !this.wantsTopic(first.publishedTopic)) return []
    if (first.from.kind === 'system' && selector.filters.length === 0) return []
    if (selector.problems && !tree.some(hasProblem)) return []
    const whole = selector.wantsClient(first.from)
    if (
      !whole &&
      !tree.some(({ deliveries }) => deliveries.some((each) => selector.wantsClient(this.recipientOf(each))))
    )
      return []
    for (const { id } of tree) this.shown.set(id, whole)
    return whole ? tree : tree.map((line) => this.narrowed(line))
  }

  private wantsTopic(topic: string | undefined): boolean {
    const { filters } = this.selector
    // Compared as text, because a topic from a file or from another broker's client may not be valid.
    return topic !== undefined && (filters.length === 0 || filters.some((filter) => covers(filter, topic)))
  }

  private recipientOf({ clientId }: { clientId: string }): ClientRef {
    return { clientId, username: this.users.get(clientId) }
  }

  private narrowed(line: MessageLine): MessageLine {
    const deliveries = line.deliveries.filter((each) => this.selector.wantsClient(this.recipientOf(each)))
    const otherDeliveries = (line.otherDeliveries ?? 0) + line.deliveries.length - deliveries.length
    return { ...line, deliveries, otherDeliveries: otherDeliveries || undefined }
  }
}

export const hasProblem = (line: MessageLine): boolean =>
  isProblem(line) ||
  line.notRetained !== undefined ||
  line.deliveries.some(({ outcome, code }) => (outcome === 'dropped' || outcome === 'denied') && !isExpected(code))

export const isExpected = (code: MessageLine['code']): boolean =>
  code !== undefined && code !== 'not-delivered' && DROPS[code]?.expected === true
