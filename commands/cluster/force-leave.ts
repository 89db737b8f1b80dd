import { Args } from '@oclif/core'
import { printable } from '../../src/text/printable.js'
import { BrokerCommand } from '../../src/ui/command/broker-command.js'

export default class ClusterForceLeave extends BrokerCommand {
  static override summary = "Take over a node's sessions now, without waiting for its heartbeats to time out"
  static override description =
    'Nothing is lost. If the node is still running, it disconnects its clients and joins again, empty: stop it to keep it out.'
  static override examples = ['<%= config.bin %> <%= command.id %> edge-2']
  static override args = { node: Args.string({ required: true, description: "The node's name or id" }) }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(ClusterForceLeave)
    const api = await this.connect(flags)
    const result = await api.call('cluster.force-leave', { node: args.node })
    this.report(flags, result, ({ node, takenOverBy }) => printable(`${takenOverBy} is taking over from ${node}`))
  }
}
