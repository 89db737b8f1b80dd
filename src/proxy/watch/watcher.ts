import { setTimeout as delay } from 'node:timers/promises'
import type { Peer } from '../../auth/access.js'
import { withPort } from '../../text/phrases.js'
import { Budget } from './budget.js'
import { ConnectionTap, type TapContext } from './connection-tap.js'
import { type EventLine, LineQueue } from './line-queue.js'
import { MAX_HOLD_MS, MessageJoin } from './message-join.js'
import { OVERDUE_MS, OwedDeliveries } from './owed-deliveries.js'
import { WatchedSessions } from './sessions.js'
import { UnseenSenders } from './unseen-senders.js'
import { WatchedConnection } from './watched.js'

const TICKS_A_SECOND = 4
const SETTLE_POLL_MS = 25

/** Where the proxy's events go. */
export interface EventSink {
  take(line: EventLine): void
  /** What live traces ask for now. */
  demand(): 'nothing' | 'messages' | 'packets'
}

/** Turns the bytes of all links into one stream of trace lines. */
export class Watcher {
  readonly lines: LineQueue
  private readonly budget: Budget
  private readonly context: TapContext
  private readonly timer: NodeJS.Timeout
  private ticks = 0

  constructor(node: string, sink: EventSink) {
    const lines = new LineQueue(node, (line) => sink.take(line))
    const owed = new OwedDeliveries(lines)
    const sessions = new WatchedSessions((session) => owed.forget(session))
    const parts = {
      node,
      lines,
      owed,
      sessions,
      budget: new Budget(lines, () => sink.demand() !== 'nothing'),
      unseen: new UnseenSenders(),
    }
    const wantsPackets = (): boolean => sink.demand() === 'packets'
    this.context = { ...parts, join: new MessageJoin(parts), loggingIn: new Map(), loggedIn: new Map(), wantsPackets }
    this.lines = lines
    this.budget = parts.budget
    this.timer = setInterval(() => this.tick(), 1000 / TICKS_A_SECOND).unref()
  }

  tap({ address, port, listener }: Peer, isCongested: () => boolean): ConnectionTap {
    const connection = new WatchedConnection({ address: withPort(address, port) }, listener, isCongested)
    return new ConnectionTap(this.context, connection)
  }

  /** Resolves once what has happened so far has been judged and passed on, or has had the time for that. */
  async settle(): Promise<void> {
    const { lines, owed } = this.context
    const deadline = performance.now() + OVERDUE_MS + MAX_HOLD_MS / 2
    this.budget.reportGaps()
    while ((!lines.empty || owed.undecided) && performance.now() < deadline) await delay(SETTLE_POLL_MS)
    owed.judge(performance.now())
    lines.flush(Number.POSITIVE_INFINITY)
  }

  stop(): void {
    clearInterval(this.timer)
    this.budget.reportGaps()
    this.lines.flush(Number.POSITIVE_INFINITY)
  }

  private tick(): void {
    // After a pause of this process, what waits in the sockets is read first.
    if (this.context.owed.undecided) setImmediate(() => this.context.owed.judge(performance.now()))
    if (++this.ticks % TICKS_A_SECOND === 0) this.budget.nextSecond()
  }
}
