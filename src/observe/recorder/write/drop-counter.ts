import { isoTime } from '../../../text/phrases.js'
import type { DropCount } from '../../source/event-source.js'
import type { Stamp } from '../../trace/lines.js'

/** A drop is written at once, and its repeats this often. */
const REPEAT_MS = 10_000
/** When a client's drops span more topics than this, further ones are counted together. */
const TOPICS_PER_CLIENT = 8
const ANY_TOPIC = -1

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
    return false
  }

  add({ count, ...facts }: DropCount, topicHash: number, wall: number): void {
    const counters = this.counters.get(facts.clientId ?? '') ?? []
    const many = counters.length >= TOPICS_PER_CLIENT
    if (many) facts.manyTopics = true
    counters.push({ facts, topicHash: many ? ANY_TOPIC : topicHash, count, firstAt: wall, lastAt: wall, dueAt: 0 })
    this.counters.set(facts.clientId ?? '', counters)
  }

  /** Writes the counts that are due, or all of them. Returns whether any still wait. */
  flush(wall: number, all: boolean, write: (drops: CountedDrops) => void): boolean {
    let waiting = false
    for (const [clientId, counters] of this.counters) {
      const kept = counters.filter(({ count, dueAt }) => count > 0 || dueAt > wall)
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
