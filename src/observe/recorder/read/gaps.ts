import { isoTime } from '../../../text/phrases.js'
import { covers, overlaps } from '../../../topics/filter.js'
import type { PastQuery, TimeRange } from '../../source/event-source.js'
import type { Gap } from '../../trace/lines.js'
import { Index, type RecordedGap } from '../format/records.js'
import type { Segment } from './segment.js'

/** Gaps of one sender that are closer than this are reported as one. */
const ADJACENT_MS = 2000

/** The part of a time that the question asks about, if any, as a gap. */
export function gapWithin(range: TimeRange, node: string, reason: string, from: number, until: number): Gap[] {
  const [start, end] = [Math.max(from, range.since), Math.min(until, range.until)]
  return start > end ? [] : [{ type: 'gap', reason, time: isoTime(start), until: isoTime(end), node, past: true }]
}

/** The gaps that a segment declares and that may concern the question, oldest first. */
export function gapsOf(segment: Segment, query: TimeRange & Pick<PastQuery, 'filters'>): Gap[] {
  const { filters = [] } = query
  const gaps: Gap[] = []
  const latest = new Map<string, Gap>()
  for (const event of segment.events) {
    if (event.tag !== Index.gap || event.wall > query.until) continue
    const { except, ...facts } = segment.factsOf<RecordedGap>(event)
    const { reason, clientId, address, filter, count, events } = facts
    if (Date.parse(facts.until) < query.since) continue
    if (filter !== undefined && filters.length > 0 && !filters.some((each) => overlaps(each, filter))) continue
    if (filters.length > 0 && filters.every((each) => except?.some((pinned) => covers(pinned, each)))) continue
    const key = JSON.stringify([reason, clientId, address, filter, count === undefined])
    const earlier = latest.get(key)
    if (earlier && Math.abs(event.wall - Date.parse(earlier.until)) <= ADJACENT_MS) {
      earlier.until = facts.until
      earlier.count &&= earlier.count + (count ?? 0)
      earlier.events &&= earlier.events + (events ?? 0)
    } else {
      gaps.push({ ...facts, time: isoTime(event.wall), node: segment.node, past: true })
      latest.set(key, gaps[gaps.length - 1])
    }
  }
  return gaps.sort((one, other) => Date.parse(one.time) - Date.parse(other.time))
}
