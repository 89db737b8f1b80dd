/** The first id comes from the time. No broker averages IDS_PER_MS over its life, so ids keep rising across restarts. */
const ID_EPOCH = Date.UTC(2025, 0)
export const IDS_PER_MS = 2048

/** Numbers the messages of this node, in the order it takes them. */
export class MessageIds {
  private lastId: number

  /** `wall` is the broker's start time. */
  constructor(wall: number) {
    this.lastId = Math.max(0, Math.floor(wall) - ID_EPOCH) * IDS_PER_MS
  }

  get last(): number {
    return this.lastId
  }

  /** Gives the message the next id. */
  assign(message: { id: number }): void {
    message.id = ++this.lastId
  }

  /** Makes all later ids higher than one that was given out elsewhere, or before a restart. */
  skipPast(id: number): void {
    this.lastId = Math.max(this.lastId, id)
  }
}
