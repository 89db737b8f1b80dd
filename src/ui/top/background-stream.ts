/** Runs a stream beside a view's loads, for as long as the view is shown. */
export class BackgroundStream {
  private current: { key: string; stop: AbortController } | undefined
  private failure: unknown

  /** Starts it, unless it has been started for this key. Throws the error of one that failed, which the next call restarts. */
  keep(key: string | undefined, shown: AbortSignal, run: (signal: AbortSignal) => Promise<void>): void {
    const { failure, current } = this
    this.failure = undefined
    if (failure) throw failure
    if (current?.key === key && current?.stop.signal.aborted === false) return
    current?.stop.abort()
    if (key === undefined) return
    const stop = new AbortController()
    this.current = { key, stop }
    shown.addEventListener('abort', () => stop.abort(), { signal: stop.signal })
    run(stop.signal).catch((error) => {
      if (!stop.signal.aborted) this.failure = error
      stop.abort()
    })
  }
}
