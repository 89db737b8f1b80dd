import { Message } from '../model/message.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Session } from './session.js'

interface QueueCursorContext {
  backlog: Backlog
  ids: { readonly last: number }
  turn: { now: number }
}

/**
 * Reads a session's stored messages in delivery order, across turns and while the session stays in use.
 * Messages that leave the session meanwhile are skipped, and those that arrive are not included.
 */
export class QueueCursor {
  /** After `seek` returned true: the message of `slot`, valid until the turn ends. */
  readonly message = new Message()
  private readonly slots: Int32Array
  private readonly lastId: number
  private at = 0

  constructor(
    private readonly context: QueueCursorContext,
    readonly session: Session,
  ) {
    const { queued, inflight } = session.deliveryQueue
    const inFlight = inflight.list(context.turn.now).map(({ slot }) => slot)
    this.slots = new Int32Array(inFlight.length + queued.length)
    this.slots.set(inFlight)
    queued.copyTo(this.slots, inFlight.length)
    this.lastId = context.ids.last
  }

  /** 0 at the end. */
  get slot(): number {
    return this.at < this.slots.length ? this.slots[this.at] : 0
  }

  /** Moves to the first message that is still held. False at the end, or if its body has to be read first: see `load`. */
  seek(): boolean {
    const { backlog } = this.context
    for (; this.slot !== 0; this.at++) {
      const { slot } = this
      if (!backlog.isStored(slot) || backlog.slots.owner(slot) !== this.session.key) continue
      if (backlog.slots.incoming(slot) || backlog.isLost(slot)) continue
      if (backlog.read(slot, this.message) === undefined) return false
      if (!this.isReused(slot)) return true
    }
    return false
  }

  load(): Promise<void> {
    return this.context.backlog.load(this.slot)
  }

  advance(): void {
    this.at++
  }

  /**
   * Whether the slot was reused for a newer message. Slots from before a restart have no batch, and their ids may be
   * from a clock that was ahead.
   */
  private isReused(slot: number): boolean {
    const { backlog, ids } = this.context
    const { id } = this.message
    return backlog.slots.batch(slot) !== undefined && id > this.lastId && id <= ids.last
  }
}

/**
 * Merges the cursors' messages, the earliest received first. Yields the cursor that is at the
 * next message, or a promise to wait for before continuing.
 */
export function* inOrder(cursors: QueueCursor[]): Generator<QueueCursor | Promise<void>> {
  const heads = cursors.map((cursor) => ({ cursor, receivedAt: Number.NEGATIVE_INFINITY, id: 0 }))
  while (heads.length > 0) {
    const head = heads.reduce((one, other) =>
      (other.receivedAt - one.receivedAt || other.id - one.id) < 0 ? other : one,
    )
    const { cursor } = head
    if (!cursor.seek()) {
      if (cursor.slot === 0) heads.splice(heads.indexOf(head), 1)
      else yield cursor.load()
      continue
    }
    const { receivedAt, id } = cursor.message
    // This cursor's next message has only just been read, and another cursor's may be earlier.
    if (heads.length > 1 && (receivedAt !== head.receivedAt || id !== head.id)) Object.assign(head, { receivedAt, id })
    else {
      yield cursor
      cursor.advance()
    }
  }
}
