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

/** The data folder for a `store` command: the running broker's, or else the one that `serve` would use here. */
export async function chooseStoreFolder(flags: LocalChoice & { dir?: string }): Promise<string> {
  if (flags.dir !== undefined) return flags.dir
  const running = await localIdentity(flags)
  if (running) return running.dataFolder
  const { findConfigFile, loadConfig } = await import('../../config/load.js')
  return loadConfig(findConfigFile(flags.config)).config.storage.dir
}
