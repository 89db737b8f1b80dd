import { Signal } from '../../broker/ports/signal.js'

const KEPT_CLEARED = 50

export interface AlarmDetails {
  severity: 'warning' | 'critical'
  /** What is wrong, in a few words. */
  title: string
  /** The details, with numbers. */
  summary: string
  fix?: string
  /** The session that it is about, if any. */
  clientId?: string
}

export interface Alarm extends AlarmDetails {
  id: string
  /** ISO 8601, as is `clearedAt`. */
  since: string
  clearedAt?: string
}

export const bridgeAlarmId = (name: string): string => `bridge/${name}`

/** Conditions that need an operator's attention for as long as they last. */
export class Alarms {
  readonly raised = new Signal<[alarm: Alarm]>()
  readonly cleared = new Signal<[alarm: Alarm]>()
  private readonly active = new Map<string, Alarm>()
  private past: Alarm[] = []

  get size(): number {
    return this.active.size
  }

  has(id: string): boolean {
    return this.active.has(id)
  }

  /** Raising an active alarm only updates its details. */
  raise(id: string, details: AlarmDetails): void {
    const old = this.active.get(id)
    const alarm = { id, ...details, since: old?.since ?? new Date().toISOString() }
    this.active.set(id, alarm)
    if (old === undefined) this.raised.emit(alarm)
  }

  /** Does nothing if the alarm is not active. */
  clear(id: string): void {
    const alarm = this.active.get(id)
    if (alarm === undefined) return
    const cleared = { ...alarm, clearedAt: new Date().toISOString() }
    this.active.delete(id)
    this.past = [cleared, ...this.past.slice(0, KEPT_CLEARED - 1)]
    this.cleared.emit(cleared)
  }

  /** The active alarms, oldest first. */
  list(): Alarm[] {
    return [...this.active.values()]
  }

  /** The most recently cleared alarms, latest first. */
  recentlyCleared(): Alarm[] {
    return this.past
  }
}
