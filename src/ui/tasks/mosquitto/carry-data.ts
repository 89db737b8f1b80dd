import { once } from 'node:events'
import { stat } from 'node:fs/promises'
import { createConnection, createServer } from 'node:net'
import type { ListenerConfig } from '../../../config/config.js'
import type { Diagnostic, Validation } from '../../../config/diagnostic.js'
import { loadConfig } from '../../../config/load.js'
import { UserError } from '../../../text/user-error.js'
import { type DataImport, importData } from './import-data.js'

export type CarriedData = Omit<DataImport, 'findings'>

/** The data's part of `init --from-mosquitto`, once the new config is written. Whatever stops it becomes a finding. */
export async function carryData(
  database: string,
  { file, valid }: Validation,
  localIds?: Record<string, string>,
): Promise<{ data?: CarriedData; findings: Diagnostic[] }> {
  const again = `delete ${file} and run this again`
  try {
    if (!valid)
      throw new UserError(`${database} was not imported, because the config has errors`, 'Remove their causes.')
    const { config } = loadConfig(file)
    // A running Mosquitto writes its file only every half hour, so the newest messages, or all, would be lost.
    for (const listener of config.listen) {
      if (await isTaken(listener))
        throw new UserError(`${database} was not imported, because ${listener.url} is still in use`, 'Stop Mosquitto.')
    }
    if (await isMissing(database)) {
      const message = `there is no ${database}, so no sessions or messages were imported`
      return {
        findings: [{ severity: 'warning', message, fix: `If Mosquitto has stored any, ${again} where its data is.` }],
      }
    }
    const { findings, ...data } = await importData(database, config, localIds)
    return { data, findings }
  } catch (error) {
    if (!(error instanceof UserError)) throw error
    // Once hubctl has run on this config, its data folder is no longer empty.
    const fix = `${error.fix ?? 'Remove the cause.'} Then ${again}, before you start hubctl.`
    return { findings: [{ severity: 'error', message: error.message, fix }] }
  }
}

const isMissing = (file: string): Promise<boolean> =>
  stat(file).then(
    () => false,
    ({ code }) => code === 'ENOENT',
  )

async function isTaken({ host, port, path }: ListenerConfig): Promise<boolean> {
  if (path !== undefined) {
    const socket = createConnection(path)
    return once(socket, 'connect')
      .then(
        () => true,
        () => false,
      )
      .finally(() => socket.destroy())
  }
  const server = createServer((socket) => socket.destroy()).listen(port, host || undefined)
  return once(server, 'listening')
    .then(
      () => false,
      ({ code }) => code === 'EADDRINUSE',
    )
    .finally(() => server.close())
}
