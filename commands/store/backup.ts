import { Args, Flags } from '@oclif/core'
import { backUpStore } from '../../src/store/backup.js'
import { membershipOf } from '../../src/store/node-folder.js'
import { UserError } from '../../src/text/user-error.js'
import { HubCommand } from '../../src/ui/command/command.js'
import { chooseStoreFolder, storeFolderFlags } from '../../src/ui/command/store-folder.js'
import { renderBackup } from '../../src/ui/views/store-report.js'

export default class StoreBackup extends HubCommand {
  static override summary = 'Copy the store into a new data folder'
  static override description =
    'It is safe while a broker runs. The copy holds one moment, is checked and flushed, and has no unused space. ' +
    'To restore it, set storage.dir to it.'
  static override examples = [
    '<%= config.bin %> <%= command.id %> backups/monday',
    '<%= config.bin %> <%= command.id %> rescued --dir data --salvage',
  ]
  static override args = {
    dest: Args.string({ description: 'A new or empty folder', required: true, ignoreStdin: true }),
  }
  static override flags = {
    ...storeFolderFlags,
    salvage: Flags.boolean({ summary: 'Leave out damaged rows instead of failing' }),
    json: Flags.boolean({ summary: 'Print the result as JSON' }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(StoreBackup)
    const dir = await chooseStoreFolder(flags)
    if (await membershipOf(dir)) {
      const fix = 'Run `hubctl cluster backup DIR` while the cluster runs.'
      throw new UserError(`${dir} belongs to a node of a cluster, so it has only a part of the data`, fix)
    }
    const report = await backUpStore(dir, args.dest, flags)
    if (flags.json) this.printJson(report)
    else this.print(renderBackup(report))
  }
}
