import type { BrokerConnection } from './broker-connection.js'

export const hasTerminal = (): boolean => process.stdin.isTTY && process.stdout.isTTY && process.env.TERM !== 'dumb'

/** Loads Ink, and shows the broker until the user quits. */
export async function runTop(connection: BrokerConnection, quitting?: string): Promise<void> {
  // React's development build is slower, and keeps a performance entry for every render.
  process.env.NODE_ENV = 'production'
  const { runShell } = await import('./run.js')
  await runShell(connection, quitting)
}
