import type { ApiClient } from '../../api/client/client.js'
import { createAccess } from '../../auth/rules.js'
import { type BackupLine, rowsOf } from '../../cluster/backup/backup.js'
import type { BrokerSettings } from '../../cluster/backup/row-builder.js'
import type { Config } from '../../config/config.js'
import { configFrom } from '../../config/load.js'
import { SYSTEM_CLOCK } from '../../pacing/system-clock.js'
import { writeBackup } from '../../store/backup.js'
import { UserError } from '../../text/user-error.js'
import { withProgress } from '../command/progress.js'
import { plural } from '../layout/format.js'

export interface ClusterBackupReport {
  to: string
  fileBytes: number
  sessions: number
  retained: number
}

export const settingsOf = (config: Config): BrokerSettings => ({
  config,
  access: createAccess(config),
  turn: { clock: SYSTEM_CLOCK },
})

/** Writes everything that the cluster stores into a new data folder, atomically. */
export async function backUpCluster(api: ApiClient, destination: string): Promise<ClusterBackupReport> {
  const { cutOff } = await api.call('cluster.status', {})
  if (cutOff !== undefined) throw new UserError(`This node is cut off: ${cutOff}`, 'Ask another node.')
  const counts = { sessions: 0, retained: 0 }
  async function* lines(show: (text: string) => void): AsyncGenerator<BackupLine> {
    let ofClient = false
    for await (const line of api.stream('cluster.backup', {})) {
      if (line.type === 'session') ofClient = line.dossier.session.deadLetters === undefined
      if (line.type === 'end' && line.whole && ofClient) counts.sessions++
      if (line.type === 'retained') counts.retained++
      show(`Copied ${plural(counts.sessions, 'session')} and ${plural(counts.retained, 'retained message')}`)
      yield line
    }
  }
  const written = await withProgress((show) =>
    writeBackup(destination, rowsOf(settingsOf(configFrom({})), lines(show))),
  )
  return { ...written, ...counts }
}
