import { Args } from '@oclif/core'
import { HubCommand } from '../../src/ui/command/command.js'
import { localNodeFlags, restoreCluster } from '../../src/ui/tasks/cluster-membership.js'
import { renderRestored } from '../../src/ui/views/cluster.js'

export default class ClusterRestore extends HubCommand {
  static override summary = 'Add the sessions and retained messages of a backup to the cluster'
  static override description =
    "It writes to the NATS servers of a node's config, whether nodes run or not. Nothing is replaced: " +
    'where the cluster has the same client id or topic, the messages of the backup become dead letters.'
  static override examples = ['<%= config.bin %> <%= command.id %> backups/monday --config edge-1.yml']
  static override args = {
    dir: Args.string({ description: 'From cluster backup or store backup', required: true, ignoreStdin: true }),
  }
  static override flags = localNodeFlags

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ClusterRestore)
    const restored = await restoreCluster(flags, args.dir)
    if (flags.json) this.printJson(restored)
    else this.print(renderRestored(restored))
  }
}
