import type { ApiClient } from '../../api/client/client.js'
import { isRecorded } from '../../observe/source/event-source.js'
import type { View } from './view.js'

const REFRESH_MS = 1000
/** The pause after a refresh is this many times its duration, so that watching costs a large broker little. */
const PAUSE_FACTOR = 8

/** Keeps one view's data fresh for as long as it is shown, one load at a time. */
export class ViewLoader {
  private readonly lifetime = new AbortController()
  private timer: NodeJS.Timeout | undefined
  private busy = false
  private wanted = false
  private due = false

  constructor(
    private readonly view: View,
    private readonly api: ApiClient,
    /** Called after each load, with its error if it failed. */
    private readonly loaded: (error?: unknown) => void,
  ) {
    this.load(true)
  }

  load(refresh: boolean): void {
    this.wanted = true
    this.due ||= refresh
    if (!this.busy) void this.work()
  }

  stop(): void {
    this.lifetime.abort()
    clearTimeout(this.timer)
  }

  private async work(): Promise<void> {
    const { signal } = this.lifetime
    this.busy = true
    while (this.wanted) {
      const refresh = this.due
      const started = performance.now()
      this.wanted = this.due = false
      const error = await this.view.load({ api: this.api, signal, refresh }).catch((thrown: unknown) => thrown)
      if (signal.aborted) return
      if (refresh && !isRecorded(this.api.source)) {
        const took = performance.now() - started
        // Aligned to the second, so that the view is drawn together with the status.
        const pause = Math.min(PAUSE_FACTOR * took, 5 * REFRESH_MS)
        clearTimeout(this.timer)
        this.timer = setTimeout(() => this.load(true), pause + untilNextSecond(pause))
      }
      this.loaded(error)
    }
    this.busy = false
  }
}

export const untilNextSecond = (after = 0): number => REFRESH_MS - ((performance.now() + after) % REFRESH_MS)
