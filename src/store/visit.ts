import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { UserError } from '../text/user-error.js'
import { explaining } from './faults.js'
import { Folder } from './folder.js'
import { PageFile } from './page-file.js'
import { Roll } from './roll.js'

/**
 * Reads a store that a broker may be writing, without opening it in LMDB. A broker that sees us on the readers' roll
 * reuses no page until we leave, so any snapshot taken in `read` stays whole.
 */
export function visit<T>(dir: string, read: (file: PageFile) => Promise<T>): Promise<T> {
  const folder = new Folder(resolve(dir))
  return explaining(folder.dir, async () => {
    if (!statSync(folder.store, { throwIfNoEntry: false }) && !folder.hasStore()) {
      throw new UserError(`There is no store in ${folder.dir}`, "Name the broker's data folder with --dir or --config.")
    }
    const file = new PageFile(folder.store, 'blocking')
    let roll: Roll | undefined
    try {
      roll = await Roll.openExisting(folder.readersRoll)
      roll?.join()
      return await read(file)
    } finally {
      file.close()
      await roll?.close()
    }
  })
}
