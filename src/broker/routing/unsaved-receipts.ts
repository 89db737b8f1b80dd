import type { Journal } from '../persistence/journal.js'

/** The first and last of the QoS 2 messages whose packet ids one commit saves. Other messages may lie between them. */
interface Range {
  commit: number
  firstId: number
  lastId: number
}

/**
 * The QoS 2 messages of persistent publishers whose packet ids are not on disk yet. No copy of such a message may leave:
 * after a crash the publisher would send it again, and it would be routed as a new one. [MQTT-4.3.3-10]
 */
export class UnsavedReceipts {
  /** The oldest first. There are two at most: for the commit in flight and for the next. */
  private readonly ranges: Range[] = []

  constructor(private readonly journal: Pick<Journal, 'need' | 'committed' | 'failure'>) {}

  /** Call before such a message is routed, with the id that it will get. */
  begin(firstId: number): void {
    const { ranges } = this
    const commit = this.journal.need()
    while (ranges.length > 0 && ranges[0].commit <= this.journal.committed) ranges.shift()
    const last = ranges.at(-1)
    if (last?.commit === commit) last.lastId = Number.MAX_SAFE_INTEGER
    else ranges.push({ commit, firstId, lastId: Number.MAX_SAFE_INTEGER })
  }

  /** Call after it is routed, with the id of its last copy. */
  end(lastId: number): void {
    this.ranges[this.ranges.length - 1].lastId = lastId
  }

  includes(id: number): boolean {
    return this.ranges.some(
      ({ commit, firstId, lastId }) => commit > this.journal.committed && id >= firstId && id <= lastId,
    )
  }

  /** The commit that the message has to wait for, or 0. Nothing waits for a store that is failing. */
  commitFor(id: number): number {
    const { ranges, journal } = this
    for (let index = 0; index < ranges.length; index++) {
      const { commit, firstId, lastId } = ranges[index]
      if (id >= firstId && id <= lastId) return commit > journal.committed && journal.failure === undefined ? commit : 0
    }
    return 0
  }
}
