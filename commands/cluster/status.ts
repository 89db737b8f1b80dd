import { BrokerCommand } from '../../src/ui/command/broker-command.js'
import { renderCluster } from '../../src/ui/views/cluster.js'

export default class ClusterStatus extends BrokerCommand {
  static override summary = 'Show the nodes of the cluster'
  static override description = 'Exits 1 if the node that is asked is cut off from NATS.'
  static override examples = ['<%= config.bin %> <%= command.id %>', '<%= config.bin %> <%= command.id %> --json']

  async run(): Promise<void> {
    const { flags } = await this.parse(ClusterStatus)
    const api = await this.connect(flags)
    const status = await api.call('cluster.status', {})
    this.report(flags, status, renderCluster)
    if (status.cutOff !== undefined) process.exitCode = 1
  }
}
