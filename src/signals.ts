import type { Hub } from './hub.js'

/** Leaves time for the process itself to end within `shutdown.timeout`. */
const EXIT_MARGIN = 0.9

/** What `serve --ui` shows beside the hub. */
export interface Companion {
  /** Resolves, with the cause, if the user quits. */
  quit: Promise<string>
  /** Resolves once the terminal is as it was. */
  close(): Promise<void>
}

/** Ties the hub to its process: SIGHUP reloads it, SIGINT and SIGTERM stop it. Resolves once it has stopped. */
export async function runUntilSignalled(hub: Hub, ui?: Companion): Promise<void> {
  // The hub logs a refused reload itself.
  process.on('SIGHUP', () => hub.reload().catch(() => {}))
  // A promise that a plugin forgot must not cost every client its connection.
  process.on('unhandledRejection', (error) =>
    hub.log.error({ error }, 'a promise failed, and nothing was waiting for it'),
  )
  const signal = await new Promise((resolve) => {
    process.on('SIGINT', resolve).on('SIGTERM', resolve)
    void ui?.quit.then(resolve)
  })
  hub.log.info({ signal }, 'shutting down')
  // All that was acknowledged is on disk already, so nothing is lost if this cuts the stop short.
  setTimeout(() => process.exit(), EXIT_MARGIN * hub.config.shutdown.timeout).unref()
  await Promise.all([hub.stop(), ui?.close()])
  // A plugin's leftover timer or socket must not keep the process.
  setImmediate(() => process.exit())
}
