import type { Hub } from './hub.js'

/** Leaves time for the process itself to end within `shutdown.timeout`. */
const EXIT_MARGIN = 0.9
/** A start may wait for ever, as for NATS, so a stop does not wait long for it. */
const FINISH_START_MS = 1000

/** What `serve --ui` shows beside the hub. */
export interface Companion {
  /** Resolves, with the cause, if the user quits. */
  quit: Promise<string>
  /** Resolves once the terminal is as it was. */
  close(): Promise<void>
}

/**
 * Ties a hub to its process: SIGHUP reloads it, SIGINT and SIGTERM stop it. Make it before the config is read. A signal
 * that comes during the start takes effect when the hub runs.
 */
export class Signals {
  private hub: Hub | undefined
  private reloadWanted = false
  private giveUpStart: NodeJS.Timeout | undefined
  private readonly stopWanted = new Promise<string>((resolve) => {
    const stop = (signal: string): void => {
      if (!this.hub) this.giveUpStart ??= setTimeout(() => process.exit(), FINISH_START_MS)
      resolve(signal)
    }
    process.on('SIGINT', stop).on('SIGTERM', stop)
  })

  constructor() {
    process.on('SIGHUP', () => this.reload())
  }

  /** Resolves once the hub has stopped. */
  async run(hub: Hub, ui?: Companion): Promise<void> {
    this.hub = hub
    clearTimeout(this.giveUpStart)
    // A promise that a plugin forgot must not cost every client its connection.
    process.on('unhandledRejection', (error) =>
      hub.log.error({ error }, 'a promise failed, and nothing was waiting for it'),
    )
    if (this.reloadWanted) this.reload()
    const stopBegan = new Promise<undefined>((resolve) => hub.stopBegan.on(() => resolve(undefined)))
    const signal = await Promise.race([this.stopWanted, stopBegan, ...(ui ? [ui.quit] : [])])
    hub.log.info({ signal }, 'shutting down')
    // All that was acknowledged is on disk already, so nothing is lost if this cuts the stop short.
    setTimeout(() => process.exit(), EXIT_MARGIN * hub.config.shutdown.timeout).unref()
    await Promise.all([hub.stop(), ui?.close()])
    // A plugin's leftover timer or socket must not keep the process.
    setImmediate(() => process.exit())
  }

  private reload(): void {
    this.reloadWanted = this.hub === undefined
    // The hub logs a refused reload itself.
    this.hub?.reload().catch(() => {})
  }
}
