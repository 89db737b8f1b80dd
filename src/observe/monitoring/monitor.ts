import { type Broker, TICK_MS } from '../../broker/index.js'
import type { HubLog } from '../log/log.js'
import { Alarms } from './alarms.js'
import { updateDeadLetterAlarms } from './dead-letter-alarms.js'
import {
  failureMetrics,
  type MetricDefinition,
  type MetricValues,
  PeakGauges,
  readMetrics,
  resourceMetrics,
  stat,
  trafficMetrics,
  unexpectedDrops,
} from './metrics.js'
import { ProcessMonitor, type RuntimeReport } from './process-monitor.js'
import { type Sample, Samples } from './samples.js'
import { SysTree } from './sys-tree.js'
import { HEAP_ALARM, Watchdog } from './watchdog.js'

export type { Alarm } from './alarms.js'
export type { MetricValues, RuntimeReport, Sample }

const SAMPLE_MS = 1000
const LONG_SCHEDULE_MS = 240

interface MonitorContext {
  broker: Broker
  log: HubLog
  store: { fileBytes: number }
}

/** Collects the broker's metrics and alarms, and publishes them. It does no work per message. */
export class Monitor {
  readonly alarms = new Alarms()
  readonly sys: SysTree
  private readonly definitions: MetricDefinition[]
  private readonly gauges: PeakGauges
  private readonly samples: Samples
  private readonly process: ProcessMonitor
  private readonly watchdog: Watchdog
  private readonly startedAt = performance.now()
  private readonly stops: (() => void)[] = []
  private tickedAt = 0
  private sampledAt = 0
  private loggedAt = 0
  private lagMs = 0
  private deadLetterQueues = 0

  constructor(private readonly context: MonitorContext) {
    const { broker, log } = context
    this.gauges = new PeakGauges(broker)
    this.samples = new Samples(broker.counters)
    this.process = new ProcessMonitor(this.samples)
    this.watchdog = new Watchdog({ broker, samples: this.samples, runtime: this.process }, this.alarms)
    this.sys = new SysTree(broker, () => this.read())
    this.definitions = [
      ...this.gauges.definitions(),
      ...resourceMetrics(broker, context.store),
      ...trafficMetrics(broker),
      ...failureMetrics(broker),
      ...this.process.definitions(),
      stat('alarms/count', 'Active alarms', () => this.alarms.size),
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
    const { broker, log } = this.context
    this.tickedAt = this.sampledAt = this.loggedAt = performance.now()
    this.process.start()
    this.updateDeadLetterAlarms()
    this.stops.push(
      () => this.process.stop(),
      broker.events.connected.on(this.gauges.notePeaks),
      broker.events.subscribed.on(this.gauges.notePeaks),
      broker.events.storeChanged.on(() => this.watchdog.check()),
      log.onLine((line) => this.sys.logLine(line)),
      ...this.sys.start(),
    )
  }

  stop(): void {
    for (const stop of this.stops.splice(0)) stop()
  }

  /** Call every `TICK_MS`. How late the call comes measures the event loop's lag. */
  tick(): void {
    try {
      if (this.stops.length > 0) this.measure()
    } catch (error) {
      this.context.broker.events.bug.emit(error)
    }
  }

  /** Every stat and metric, by name. */
  read(): MetricValues {
    const readings = readMetrics(this.definitions)
    // emqttd lists this one gauge among its metrics.
    readings.metrics['messages/retained'] = readings.stats['retained/count']
    return readings
  }

  /** The last second's rates. */
  rates(): Sample {
    return this.samples.latest
  }

  /** One sample per second for the last two minutes, oldest first. */
  history(): Sample[] {
    return [...this.samples.all]
  }

  runtime(): Promise<RuntimeReport> {
    return this.process.report()
  }

  async prometheus(): Promise<string> {
    const { expose } = await import('./prometheus.js')
    return expose(this.definitions)
  }

  private measure(): void {
    const now = performance.now()
    const lag = Math.round(now - this.tickedAt - TICK_MS)
    // Half a tick early counts as due, or every other interval would be one tick too long.
    const due = (since: number, interval: number): boolean => now - since >= interval - TICK_MS / 2
    const secondIsOver = due(this.sampledAt, SAMPLE_MS)
    const { config, sessions, deadLetters } = this.context.broker
    this.tickedAt = now
    this.lagMs = Math.max(this.lagMs, lag)
    if (lag >= LONG_SCHEDULE_MS) this.sys.warn('long_schedule', `The event loop was blocked for ${lag} ms`)
    this.gauges.notePeaks()
    if (secondIsOver) {
      this.samples.add(sessions.online, this.lagMs)
      this.sampledAt = now
      this.lagMs = 0
      this.watchdog.check()
    }
    if (secondIsOver || deadLetters.queues.size !== this.deadLetterQueues) this.updateDeadLetterAlarms()
    this.watchdog.step()
    this.sys.tick(now, now - this.startedAt, secondIsOver)
    if (config.statusInterval !== undefined && due(this.loggedAt, config.statusInterval)) {
      this.loggedAt = now
      this.logStatus()
    }
  }

  private updateDeadLetterAlarms(): void {
    const { deadLetters } = this.context.broker
    this.deadLetterQueues = deadLetters.queues.size
    updateDeadLetterAlarms(deadLetters, this.alarms)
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
      dropped: unexpectedDrops(this.context.broker.counters),
      held: stats['messages/held'],
      storedBytes: stats['storage/bytes'],
      rssBytes: stats['memory/rss/bytes'],
      lagMs: stats['loop/lag/ms'],
      alarms: stats['alarms/count'],
      uptimeSeconds: Math.floor(stats['uptime/ms'] / 1000),
    }
    this.context.log.info(fields, 'status')
  }
}
