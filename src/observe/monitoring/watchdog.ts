import type { Broker, Session } from '../../broker/index.js'
import type { AlarmDetails, Alarms } from './alarms.js'
import type { ProcessMonitor } from './process-monitor.js'
import type { Samples } from './samples.js'

/** An alarm is raised when `level` reaches `high`, and cleared when it falls below `low`. */
interface Watermark<Subject> extends Omit<AlarmDetails, 'summary'> {
  id: string
  high: number
  low: number
  level(subject: Subject): number
  summary(percent: string, subject: Subject): string
}

interface WatchdogContext {
  broker: Broker
  samples: Samples
  runtime: ProcessMonitor
}

export const HEAP_ALARM = 'heap_high_watermark'
const SESSIONS_PER_STEP = 2000
/** When a whole fleet falls behind, further alarms add no information. */
export const MAX_ALARMED_SESSIONS = 100
const LAG_SAMPLES = 10
const NOTICEABLE_LAG_MS = 100

const BROKER_WATERMARKS: Watermark<WatchdogContext>[] = [
  {
    id: 'store_failing',
    severity: 'critical',
    title: 'The store cannot be written',
    fix: 'Remove the cause, which is most often a full disk. Until then, whatever has to be stored is refused.',
    high: 1,
    low: 1,
    level: ({ broker }) => Number(broker.quota.storeFailure !== undefined),
    summary: (_percent, { broker }) => String(broker.quota.storeFailure),
  },
  {
    id: 'storage_high_watermark',
    severity: 'critical',
    title: 'The store is filling up',
    fix: 'Find the largest backlogs with `hubctl sessions list`, or raise storage.max.',
    high: 0.8,
    low: 0.7,
    level: ({ broker }) => broker.quota.fullness,
    summary: (percent) => `The store is ${percent} full`,
  },
  {
    id: 'retained_high_watermark',
    severity: 'warning',
    title: 'Retained messages are near their limit',
    fix: 'Delete some with `hubctl retained delete`, or raise limits.retained.',
    high: 0.8,
    low: 0.7,
    level: ({ broker }) => broker.retained.bytes / broker.config.limits.retained,
    summary: (percent, { broker }) => `${broker.retained.count} retained messages take ${percent} of limits.retained`,
  },
  {
    id: 'state_high_watermark',
    severity: 'critical',
    title: 'Memory for sessions and stored messages is running out',
    fix: 'Drain or delete sessions and retained messages, or give the broker more memory: see limits.state.',
    high: 0.9,
    low: 0.8,
    level: ({ broker: { memory } }) => 1 - memory.unclaimed / memory.limit,
    summary: (_percent, { broker: { memory } }) => {
      const [name, { bytes }] = Object.entries(memory.accounts).reduce((a, b) => (b[1].bytes > a[1].bytes ? b : a))
      const mib = (amount: number): string => `${Math.round(amount / 2 ** 20)} MiB`
      return `${mib(memory.bytes)} of limits.state (${mib(memory.limit)}) are in use, ${mib(bytes)} of them for ${name}`
    },
  },
  {
    id: 'memory_high_watermark',
    severity: 'warning',
    title: 'Messages are piling up in memory',
    fix: 'Find the slow readers with `hubctl doctor`, or raise limits.memory.',
    // From 50% on, the largest queues lose messages.
    high: 0.4,
    low: 0.2,
    level: ({ broker }) => broker.transit.bytes / broker.config.limits.memory,
    summary: (percent) => `Queues, unsent output and unfinished packets hold ${percent} of limits.memory`,
  },
  {
    id: HEAP_ALARM,
    severity: 'critical',
    title: 'The JavaScript heap is near its limit',
    fix: 'Raise it with NODE_OPTIONS=--max-old-space-size=MEGABYTES, or look for a plugin that keeps too much.',
    high: 0.8,
    low: 0.6,
    level: ({ runtime }) => runtime.heapFullness,
    summary: (percent) => `The heap is at ${percent} of its limit`,
  },
  {
    id: 'event_loop_lag',
    severity: 'warning',
    title: 'The broker responds slowly',
    fix: 'Look for a slow plugin, a busy or swapping machine, or more load than one core can take.',
    high: 0.3,
    low: 0.05,
    level: ({ samples }) => {
      const stalls = samples.all.slice(-LAG_SAMPLES).filter(({ lagMs }) => lagMs >= NOTICEABLE_LAG_MS)
      return Math.min(1, stalls.reduce((total, { lagMs }) => total + lagMs, 0) / (1000 * LAG_SAMPLES))
    },
    summary: (percent, { runtime }) =>
      `The event loop was blocked for ${percent} of the last ${LAG_SAMPLES} s, once for ${runtime.worstLagMs} ms`,
  },
]

function sessionWatermarks(broker: Broker): Watermark<Session>[] {
  return [
    {
      id: 'queue_high_watermark',
      severity: 'warning',
      title: 'A client reads too slowly',
      fix: 'Make it read faster or subscribe to less, or raise limits.queue.',
      high: 0.6,
      low: 0.2,
      level: ({ deliveryQueue: { queued } }) => {
        const { limits, sessions } = broker.config
        return Math.max(queued.memoryBytes / limits.queue, queued.qos0 / (sessions.maxQueuedQos0 || Infinity))
      },
      summary: (percent, { clientId, deliveryQueue }) =>
        `${deliveryQueue.queued.messages} messages wait for ${clientId}, which fills ${percent} of its queue in memory`,
    },
    {
      id: 'backlog_high_watermark',
      severity: 'warning',
      title: "A session's backlog is growing",
      fix: 'Bring its client back, delete it with `hubctl sessions delete`, or raise storage.max.',
      high: 0.5,
      low: 0.25,
      level: ({ deliveryQueue }) => broker.quota.share(deliveryQueue),
      summary: (percent, { clientId, deliveryQueue }) =>
        `${deliveryQueue.queued.messages} messages wait for ${clientId}, which is ${percent} of its share of the store`,
    },
  ]
}

/** Raises and clears the broker's own alarms. */
export class Watchdog {
  private readonly sessionWatermarks: Watermark<Session>[]
  /** By client id, because a session may end and another take its place. */
  private readonly alarmed = new Set<string>()
  private sweep: Iterator<Session> | undefined

  constructor(
    private readonly context: WatchdogContext,
    private readonly alarms: Alarms,
  ) {
    this.sessionWatermarks = sessionWatermarks(context.broker)
  }

  /** Called once a second. Sessions are swept only while something is queued. */
  check(): void {
    const { sessions, backlog } = this.context.broker
    for (const mark of BROKER_WATERMARKS) this.evaluate(mark, mark.id, this.context)
    for (const clientId of this.alarmed) {
      const session = sessions.get(clientId)
      if (session === undefined) for (const { id } of this.sessionWatermarks) this.alarms.clear(`${id}.${clientId}`)
      if (session === undefined || !this.evaluateSession(session)) this.alarmed.delete(clientId)
    }
    if (backlog.slots.count > 0) this.sweep ??= sessions[Symbol.iterator]()
  }

  /** Checks the next few sessions, if a sweep is under way. */
  step(): void {
    for (let seen = 0; this.sweep !== undefined && seen < SESSIONS_PER_STEP; seen++) {
      const { done, value: session } = this.sweep.next()
      if (done || this.alarmed.size >= MAX_ALARMED_SESSIONS) this.sweep = undefined
      else if (
        session.deliveryQueue.queued.messages > 0 &&
        this.sessionWatermarks.some((mark) => mark.level(session) >= mark.high)
      ) {
        this.evaluateSession(session)
        this.alarmed.add(session.clientId)
      }
    }
  }

  private evaluateSession(session: Session): boolean {
    const { clientId } = session
    return this.sessionWatermarks
      .map((mark) => this.evaluate(mark, `${mark.id}.${clientId}`, session, clientId))
      .includes(true)
  }

  /** Returns whether the alarm is active afterwards. */
  private evaluate<Subject>(mark: Watermark<Subject>, id: string, subject: Subject, clientId?: string): boolean {
    const { severity, title, fix } = mark
    const level = mark.level(subject)
    const active = level >= (this.alarms.has(id) ? mark.low : mark.high)
    if (!active) this.alarms.clear(id)
    else {
      const summary = mark.summary(`${Math.round(100 * level)}%`, subject)
      this.alarms.raise(id, { severity, title, summary, fix, clientId })
    }
    return active
  }
}
