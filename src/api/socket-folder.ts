import { createHash } from 'node:crypto'
import { lstatSync, mkdirSync, readdirSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { messageOf, UserError } from '../text/user-error.js'

/** A socket's path is limited to 103 bytes on macOS, and Node silently truncates a longer one. */
const MAX_FOLDER_BYTES = 80
const SOCKET_NAME = /^(\d+)-\w+\.sock$/

const uid = (): number | undefined => process.getuid?.()

/**
 * Where this user's control sockets may be. XDG_RUNTIME_DIR and TMPDIR play no part, since they differ between a login
 * shell, sudo, cron and a service. The home folder serves if /tmp is read-only or somebody else took the name there.
 */
function socketFolders(): string[] {
  const { HUBCTL_RUNTIME_DIR: chosen, HOME: home } = process.env
  const parents = chosen ? [resolve(chosen)] : ['/tmp', ...(home ? [resolve(home, '.cache')] : [])]
  return parents.map((parent) => {
    const folder = join(parent, `hubctl-${uid()}`)
    if (Buffer.byteLength(folder) <= MAX_FOLDER_BYTES) return folder
    return `/tmp/hubctl-${uid()}-${createHash('sha256').update(folder).digest('hex').slice(0, 16)}`
  })
}

function requirePrivate(folder: string): void {
  const stats = lstatSync(folder)
  if (!stats.isDirectory()) throw new Error(`${folder} is a link or a file`)
  if (stats.uid !== uid()) throw new Error(`${folder} belongs to another user`)
  if (stats.mode & 0o077) throw new Error(`${folder} is open to other users`)
}

/** The first folder that only this user can enter, made if need be. */
export function makeSocketFolder(): string {
  const faults: string[] = []
  for (const folder of socketFolders()) {
    try {
      mkdirSync(folder, { recursive: true, mode: 0o700 })
      requirePrivate(folder)
      return folder
    } catch (error) {
      faults.push(messageOf(error))
    }
  }
  throw new UserError(faults.join('; '))
}

/** Includes the sockets of brokers that were killed. */
export function listSockets(): { path: string; pid: number }[] {
  return socketFolders().flatMap((folder) => {
    try {
      requirePrivate(folder)
    } catch {
      // No broker of this user listens there, and a socket in it could be anybody's.
      return []
    }
    const names = readdirSync(folder).filter((name) => SOCKET_NAME.test(name))
    return names.map((name) => ({ path: join(folder, name), pid: Number.parseInt(name, 10) }))
  })
}
