import { Flags } from '@oclif/core'
import { checkNodeStores, checkStore } from '../../src/store/check.js'
import { membershipOf } from '../../src/store/node-folder.js'
import { HubCommand } from '../../src/ui/command/command.js'
import { chooseStoreFolder, storeFolderFlags } from '../../src/ui/command/store-folder.js'
import { renderCheck } from '../../src/ui/views/store-report.js'

export default class StoreCheck extends HubCommand {
  static override summary = 'Read the whole store, and report its size and any damage'
  static override description = 'It changes nothing, and is safe while a broker runs. It exits 1 if there is damage.'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> --dir backups/monday --json',
  ]
  static override flags = { ...storeFolderFlags, json: Flags.boolean({ summary: 'Print the result as JSON' }) }

  async run(): Promise<void> {
    const { flags } = await this.parse(StoreCheck)
    const dir = await chooseStoreFolder(flags)
    const own = await checkStore(dir)
    const copies = await checkNodeStores(dir)
    const ok = [own, ...copies].every((report) => report.ok)
    if (flags.json) this.printJson(copies.length === 0 ? own : { ...own, ok, copies })
    else this.print([own, ...copies].map(renderCheck).join('\n\n'))
    if (own.ok && (copies.length > 0 || (await membershipOf(dir))))
      this.printStatus(
        "This is a node of a cluster, which has only a part of the cluster's data. See `hubctl doctor --cluster`.",
      )
    if (!ok) process.exitCode = 1
  }
}
