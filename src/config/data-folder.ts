import { homedir } from 'node:os'
import { join } from 'node:path'

/** Of the broker or proxy with that name. */
export const defaultDataFolder = (name: string): string =>
  join(process.env.XDG_DATA_HOME || join(homedir(), '.local/share'), 'hubctl', name)
