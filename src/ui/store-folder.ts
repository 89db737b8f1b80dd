import { Flags } from '@oclif/core'
import { findBroker } from '../api/discovery.js'

export const storeFolderFlags = {
  config: Flags.string({ char: 'c', summary: 'Use the data folder of this config', helpValue: 'FILE' }),
  dir: Flags.string({
    summary: "The data folder (default: the running broker's)",
    helpValue: 'FOLDER',
    exclusive: ['config'],
  }),
}

/** The data folder that a `store` command works on. The running broker's, else the one `serve` would use from here. */
export async function chooseStoreFolder(flags: { config?: string; dir?: string }): Promise<string> {
  if (flags.dir !== undefined) return flags.dir
  const running = await findBroker(flags)
  if (running) return (await running.call('identity', {})).dataFolder
  const { findConfigFile, loadConfig } = await import('../config/load.js')
  return loadConfig(findConfigFile(flags.config)).config.storage.dir
}
