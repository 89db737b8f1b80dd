import { once } from 'node:events'
import { chmodSync, lstatSync, rmSync } from 'node:fs'
import { connect } from 'node:net'
import { codeOf } from './fault.js'

/** What stands for a client's address on a Unix socket. No `from` range covers it. */
export const UNIX_ADDRESS = 'unix'

/** Removes the socket that a killed broker left behind. Anything else at that path stays, and makes binding fail. */
export async function removeStaleSocket(path: string): Promise<void> {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return
  const probe = connect(path)
  try {
    await once(probe, 'connect')
  } catch (error) {
    if (codeOf(error) === 'ECONNREFUSED') rmSync(path)
  }
  probe.destroy()
}

/** As with Mosquitto, the broker's user and group may connect, whatever the umask. */
export const shareWithGroup = (path: string): void => chmodSync(path, 0o660)
