import { HubCommand } from '../../src/ui/command/command.js'
import { leave, localNodeFlags } from '../../src/ui/tasks/cluster-membership.js'
import { renderLeaveResult } from '../../src/ui/views/cluster.js'

export default class ClusterLeave extends HubCommand {
  static override summary = 'Take a node on this machine out of its cluster for good, and stop it'
  static override description =
    "The other nodes take its sessions. If no other is running, its data folder gets a copy of all the cluster's data. " +
    'It can then start without a cluster key, or with another. It also works on a node that is stopped.'
  static override examples = ['<%= config.bin %> <%= command.id %> --config edge-2.yml']
  static override flags = localNodeFlags

  async run(): Promise<void> {
    const { flags } = await this.parse(ClusterLeave)
    const left = await leave(flags)
    if (flags.json) this.printJson(left)
    else this.print(renderLeaveResult(left))
  }
}
