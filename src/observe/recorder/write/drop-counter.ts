import { isoTime } from '../../../text/phrases.js'
import type { DropCount } from '../../source/event-source.js'
import type { Stamp } from '../../trace/lines.js'

/** A drop is written at once, and its repeats this often. */
const REPEAT_MS = 10_000
/** When a client's drops span more topics than this, further ones are counted together. */
const TOPICS_PER_CLIENT = 8
const ANY_TOPIC = -1
/** Beyond this many counters, further clients are counted together, under no name. */
const MAX_COUNTERS = 8192
const ANY_CLIENT = '\0'

export type CountedDrops = DropCount & Pick<Stamp, 'firstTime'>

interface Counter {
  facts: Omit<DropCount, 'count'>
  topicHash: number
  count: number
  firstAt: number
  lastAt: number
  dueAt: number
}

/** Counts drops by client, reason and topic, also those of messages that are thinned. */
export class DropCounter {
  private readonly counters = new Map<string, Counter[]>()
  private size = 0

  /** Runs for every message of a flood, and allocates nothing. False if the drop is new, and needs `add`. */
  repeat(clientId: string, code: DropCount['code'], topicHash: number, count: number, wall: number): boolean {
    const counters = this.counters.get(clientId)
    for (let index = 0; counters !== undefined && index < counters.length; index++) {
      const counter = counters[index]
      if (counter.facts.code !== code || (counter.topicHash !== topicHash && counter.topicHash !== ANY_TOPIC)) continue
      if (counter.count === 0) counter.firstAt = wall
      counter.count += count
      counter.lastAt = wall
      return true
    }
    return this.size >= MAX_COUNTERS && clientId !== ANY_CLIENT && this.repeat(ANY_CLIENT, code, topicHash, count, wall)
  }

  add({ count, ...facts }: DropCount, topicHash: number, wall: number): void {
    const full = this.size++ >= MAX_COUNTERS
    const key = full ? ANY_CLIENT : (facts.clientId ?? '')
    const counters = this.counters.get(key) ?? []
    const many = full || counters.length >= TOPICS_PER_CLIENT
    if (full) facts.clientId = facts.username = facts.address = undefined
    if (many) facts.manyTopics = true
    counters.push({ facts, topicHash: many ? ANY_TOPIC : topicHash, count, firstAt: wall, lastAt: wall, dueAt: 0 })
    this.counters.set(key, counters)
  }

  /** Writes the counts that are due, or all of them. Returns whether any still wait. */
  flush(wall: number, all: boolean, write: (drops: CountedDrops) => void): boolean {
    let waiting = false
    for (const [clientId, counters] of this.counters) {
      const kept = counters.filter(({ count, dueAt }) => count > 0 || dueAt > wall)
      this.size -= counters.length - kept.length
      if (kept.length === 0) this.counters.delete(clientId)
      else this.counters.set(clientId, kept)
      for (const counter of kept) {
        const { facts, count, firstAt, lastAt, dueAt } = counter
        if (count === 0) continue
        if (all || dueAt <= wall) {
          Object.assign(counter, { count: 0, dueAt: wall + REPEAT_MS })
          write({ ...facts, count, firstTime: isoTime(firstAt), lastTime: isoTime(lastAt) })
        } else waiting = true
      }
    }
    return waiting
  }
}
