import type { Broker } from '../broker/broker.js'
import type { HubLog } from './log.js'
import { Alarms } from './monitoring/alarms.js'
import { judgeDeadLetters } from './monitoring/dead-letter-alarms.js'
import {
  type Figure,
  holdingFigures,
  Levels,
  type Readings,
  readFigures,
  stat,
  trafficFigures,
  troubleFigures,
  unexpectedDrops,
} from './monitoring/figures.js'
import { Runtime, type RuntimeReport } from './monitoring/runtime.js'
import { type Sample, Samples } from './monitoring/samples.js'
import { SysTree } from './monitoring/sys-tree.js'
import { HEAP_ALARM, Watchdog } from './monitoring/watchdog.js'

export type { Alarm } from './monitoring/alarms.js'
export type { Readings, RuntimeReport, Sample }

/** How late this timer fires is the event loop's lag. */
const BEAT_MS = 100
const SAMPLE_MS = 1000
const LONG_SCHEDULE_MS = 240

interface Monitored {
  broker: Broker
  log: HubLog
  store: { fileBytes: number }
}

/** The broker's figures and alarms, and the places they go. It does nothing for a message. */
export class Monitor {
  readonly alarms = new Alarms()
  readonly sys: SysTree
  private readonly figures: Figure[]
  private readonly levels: Levels
  private readonly samples: Samples
  private readonly process: Runtime
  private readonly watchdog: Watchdog
  private readonly startedAt = performance.now()
  private readonly stops: (() => void)[] = []
  private beatAt = 0
  private sampledAt = 0
  private loggedAt = 0
  private lagMs = 0
  private deadLetterQueues = 0

  constructor(private readonly hub: Monitored) {
    const { broker, log } = hub
    this.levels = new Levels(broker)
    this.samples = new Samples(broker.counters)
    this.process = new Runtime(this.samples)
    this.watchdog = new Watchdog({ broker, samples: this.samples, runtime: this.process }, this.alarms)
    this.sys = new SysTree(broker, () => this.read())
    this.figures = [
      ...this.levels.figures(),
      ...holdingFigures(broker, hub.store),
      ...trafficFigures(broker),
      ...troubleFigures(broker),
      ...this.process.figures(),
      stat('alarms/count', 'Alarms that are up', () => this.alarms.size),
      stat('uptime/ms', 'Time since the broker started', () => Math.round(performance.now() - this.startedAt)),
    ]
    this.process.longGc.on((ms) => this.sys.warn('long_gc', `A garbage collection took ${ms} ms`))
    this.alarms.raised.on((alarm) => {
      const { id, severity, summary, fix } = alarm
      log[severity === 'critical' ? 'error' : 'warn']({ alarm: id, why: summary, fix }, 'alarm raised')
      this.sys.alarm(alarm)
      if (id === HEAP_ALARM) this.sys.warn('large_heap', summary)
    })
    this.alarms.cleared.on((alarm) => {
      log.info({ alarm: alarm.id }, 'alarm cleared')
      this.sys.alarm(alarm)
    })
  }

  /** The worst event-loop lag of the last minute. */
  get worstLagMs(): number {
    return Math.max(this.process.worstLagMs, this.lagMs)
  }

  start(): void {
    const { broker, log } = this.hub
    const timer = setInterval(() => {
      try {
        this.beat()
      } catch (error) {
        broker.events.bug.emit(error)
      }
    }, BEAT_MS).unref()
    this.beatAt = this.sampledAt = this.loggedAt = performance.now()
    this.process.start()
    this.judgeDeadLetters()
    this.stops.push(
      () => clearInterval(timer),
      () => this.process.stop(),
      broker.events.connected.on(this.levels.notePeaks),
      broker.events.subscribed.on(this.levels.notePeaks),
      broker.events.storeChanged.on(() => this.watchdog.check()),
      log.onLine((line) => this.sys.logLine(line)),
      ...this.sys.start(),
    )
  }

  stop(): void {
    for (const stop of this.stops.splice(0)) stop()
  }

  /** Every stat and metric, by name. */
  read(): Readings {
    const readings = readFigures(this.figures)
    // emqttd has this one level among its metrics.
    readings.metrics['messages/retained'] = readings.stats['retained/count']
    return readings
  }

  /** The last second's rates. */
  rates(): Sample {
    return this.samples.latest
  }

  /** A sample a second for the last two minutes, the oldest first. */
  history(): Sample[] {
    return [...this.samples.all]
  }

  runtime(): Promise<RuntimeReport> {
    return this.process.report()
  }

  async prometheus(): Promise<string> {
    const { expose } = await import('./monitoring/prometheus.js')
    return expose(this.figures)
  }

  private beat(): void {
    const now = performance.now()
    const lag = Math.round(now - this.beatAt - BEAT_MS)
    // Half a beat early counts, or every other second would be a beat too long.
    const due = (since: number, interval: number): boolean => now - since >= interval - BEAT_MS / 2
    const secondIsOver = due(this.sampledAt, SAMPLE_MS)
    const { config, sessions, deadLetters } = this.hub.broker
    this.beatAt = now
    this.lagMs = Math.max(this.lagMs, lag)
    if (lag >= LONG_SCHEDULE_MS) this.sys.warn('long_schedule', `The event loop stood still for ${lag} ms`)
    this.levels.notePeaks()
    if (secondIsOver) {
      this.samples.add(sessions.online, this.lagMs)
      this.sampledAt = now
      this.lagMs = 0
      this.watchdog.check()
    }
    if (secondIsOver || deadLetters.queues.size !== this.deadLetterQueues) this.judgeDeadLetters()
    this.watchdog.step()
    this.sys.tick(now, secondIsOver ? now - this.startedAt : undefined)
    if (config.statusInterval !== undefined && due(this.loggedAt, config.statusInterval)) {
      this.loggedAt = now
      this.logStatus()
    }
  }

  private judgeDeadLetters(): void {
    const { deadLetters } = this.hub.broker
    this.deadLetterQueues = deadLetters.queues.size
    judgeDeadLetters(deadLetters, this.alarms)
  }

  private logStatus(): void {
    const { stats, metrics } = this.read()
    const fields = {
      clients: stats['clients/count'],
      sessions: stats['sessions/count'],
      subscriptions: stats['subscriptions/count'],
      retained: stats['retained/count'],
      received: metrics['messages/received'],
      sent: metrics['messages/sent'],
      unmatched: metrics['drops/no-subscribers'],
      dropped: unexpectedDrops(this.hub.broker.counters),
      held: stats['messages/held'],
      storedBytes: stats['storage/bytes'],
      rssBytes: stats['memory/rss/bytes'],
      lagMs: stats['loop/lag/ms'],
      alarms: stats['alarms/count'],
      uptimeSeconds: Math.floor(stats['uptime/ms'] / 1000),
    }
    this.hub.log.info(fields, 'status')
  }
}
