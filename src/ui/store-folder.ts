import { Flags } from '@oclif/core'
import { type LocalChoice, localIdentity } from './local-broker.js'

export const storeFolderFlags = {
  config: Flags.string({ char: 'c', summary: 'Use the data folder of this config', helpValue: 'FILE' }),
  node: Flags.string({ summary: 'Use the data folder of the running broker of this name', helpValue: 'NAME' }),
  dir: Flags.string({
    summary: "The data folder (default: the running broker's)",
    helpValue: 'FOLDER',
    exclusive: ['config', 'node'],
  }),
}

/** The data folder that a `store` command works on. The running broker's, else the one `serve` would use from here. */
export async function chooseStoreFolder(flags: LocalChoice & { dir?: string }): Promise<string> {
  if (flags.dir !== undefined) return flags.dir
  const running = await localIdentity(flags)
  if (running) return running.dataFolder
  const { findConfigFile, loadConfig } = await import('../config/load.js')
  return loadConfig(findConfigFile(flags.config)).config.storage.dir
}
