import { bridgeAlarmId } from '../observe/monitoring/alarms.js'
import { Cooldown } from '../pacing/cooldown.js'
import type { BridgeHost, BridgeStatus } from './status.js'

/** Problems are logged at most this often, because every message can cause one. */
const LOG_EVERY_MS = 1000
/** A shorter hold is normal for a rate limit, and raises no alarm. */
const HOLD_ALARM_MS = 2000

/** Two takeovers within this time mean that another client uses the same id. */
const TAKEOVER_WINDOW_MS = 60_000

type HealthReport = Pick<BridgeStatus, 'state' | 'since' | 'problem' | 'lastError' | 'lastErrorAt'>

/** A bridge's state and problems, as `bridges list`, the log and the alarms show them. */
export class BridgeHealth {
  readonly report: HealthReport = { state: 'stopped', since: new Date().toISOString() }
  connects = 0
  private readonly logging = new Cooldown(LOG_EVERY_MS)
  private heldAt: number | undefined = undefined
  private refusal: string | undefined = undefined
  private takeovers = 0
  private takeoverTimer: NodeJS.Timeout | undefined = undefined
  private slowedTo: number | undefined = undefined

  constructor(
    private readonly host: BridgeHost,
    private readonly name: string,
    private readonly onChange: (state: HealthReport['state']) => void,
  ) {}

  enter(state: HealthReport['state']): void {
    if (state !== this.report.state) {
      Object.assign(this.report, { state, since: new Date().toISOString() })
      this.onChange(state)
    }
    this.heldAt = undefined
    if (state !== 'down') this.setProblem(undefined)
  }

  /** `refusal` is set if the other broker refused a filter or the status message. */
  linked(refusal: string | undefined): void {
    this.connects++
    this.enter('connected')
    this.host.log.info({ bridge: this.name }, 'bridge connected')
    this.refusal = refusal
    if (refusal !== undefined) this.note(refusal)
    this.held(undefined)
  }

  /** `again` means that the previous attempt failed too. */
  lost(why: string, again: boolean): void {
    const { report } = this
    if (report.state !== 'down' || why !== report.lastError)
      this.host.log.warn({ bridge: this.name, why }, 'bridge down')
    this.enter('down')
    this.remember(why)
    report.problem = why
    if (again)
      this.setProblem(why, 'is down', "Check the other broker, and the bridge's url, certificate and credentials.")
  }

  held(why: string | undefined): void {
    if (why === undefined) {
      this.heldAt = undefined
      this.showLastingProblem()
      return
    }
    this.note(why)
    this.heldAt ??= performance.now()
    if (performance.now() - this.heldAt < HOLD_ALARM_MS) return
    this.setProblem(why, 'is held up', 'Make room on the other broker. Until then the messages wait here.')
  }

  /** Undefined means that the bridge is back at full speed. */
  slowed(rate: number | undefined): void {
    this.slowedTo = rate
    this.refresh()
  }

  /** Another connection took the bridge's client id at the other broker. */
  takenOver(): void {
    this.takeovers++
    clearTimeout(this.takeoverTimer)
    this.takeoverTimer = setTimeout(() => {
      this.takeovers = 0
      this.refresh()
    }, TAKEOVER_WINDOW_MS).unref()
  }

  /** Records a passing problem, which raises no alarm. */
  note(why: string): void {
    const due = this.logging.take()
    if (due || why !== this.report.lastError) this.remember(why)
    if (due) this.host.log.warn({ bridge: this.name, why }, 'bridge trouble')
  }

  private refresh(): void {
    if (this.report.state === 'connected' && this.heldAt === undefined) this.showLastingProblem()
  }

  private showLastingProblem(): void {
    const { refusal, slowedTo } = this
    if (this.takeovers > 1) {
      const why = 'another connection keeps taking its client id at the other broker, and so its messages'
      return this.setProblem(why, 'shares its client id', 'Give each site its own clientId.')
    }
    if (refusal !== undefined || slowedTo === undefined)
      return this.setProblem(refusal, 'lacks a permit', 'Give its user that permit on the other broker.')
    const why = `the other broker discarded messages without answering, so they are sent again, ${slowedTo} a second`
    this.setProblem(why, 'is slowed down', "Set the bridge's rate to what the other broker allows.")
  }

  private remember(why: string): void {
    Object.assign(this.report, { lastError: why, lastErrorAt: new Date().toISOString() })
  }

  private setProblem(why: string | undefined, title?: string, fix?: string): void {
    const { alarms } = this.host.monitor
    const severity = this.report.state === 'down' ? 'critical' : 'warning'
    this.report.problem = why
    if (why === undefined) alarms.clear(bridgeAlarmId(this.name))
    else alarms.raise(bridgeAlarmId(this.name), { severity, title: `Bridge ${this.name} ${title}`, summary: why, fix })
  }
}
