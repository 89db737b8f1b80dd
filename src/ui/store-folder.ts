import { Flags } from '@oclif/core'

export const storeFolderFlags = {
  config: Flags.string({ char: 'c', summary: 'Use the data folder of this config', helpValue: 'FILE' }),
  dir: Flags.string({ summary: 'The data folder', helpValue: 'FOLDER', exclusive: ['config'] }),
}

/** The data folder that a `store` command works on. With no flag, the one `serve` would use from here. */
export async function chooseStoreFolder(flags: { config?: string; dir?: string }): Promise<string> {
  if (flags.dir !== undefined) return flags.dir
  const { findConfigFile, loadConfig } = await import('../config/load.js')
  return loadConfig(findConfigFile(flags.config)).config.storage.dir
}
