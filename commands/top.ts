import { findBroker } from '../src/api/client/discovery.js'
import { clusterFlag } from '../src/ui/command/broker-command.js'
import { SourceCommand } from '../src/ui/command/source-command.js'
import { listeningFlags } from '../src/ui/command/url-flags.js'
import { BrokerConnection, type BrokerFinder } from '../src/ui/top/broker-connection.js'
import { renderSnapshot, takeSnapshot } from '../src/ui/top/snapshot.js'
import { hasTerminal, runTop } from '../src/ui/top/top.js'

export default class Top extends SourceCommand {
  static override summary = 'Watch the broker, full screen'
  static override description =
    "Rates and alarms, sessions, the subscription trie, topics, the live flow, doctor's findings and the runtime. Tab moves between them, n between the nodes of a cluster, and q quits. With --json, or without a terminal, it prints one snapshot."
  static override examples = [
    '<%= config.bin %> top',
    '<%= config.bin %> top --hub https://edge-1:8080',
    '<%= config.bin %> top --url mqtt://broker',
    '<%= config.bin %> top --json',
  ]
  static override flags = { cluster: clusterFlag, ...listeningFlags }

  async run(): Promise<void> {
    const { flags } = await this.parse(Top)
    const once = flags.json || !hasTerminal()
    const api = await this.source(flags, once ? 'once' : 'screen')
    if (once) return this.report(flags, await takeSnapshot(api, flags.cluster), renderSnapshot)
    const find: BrokerFinder = ({ configFile }) =>
      findBroker(flags.node ? flags : { hub: flags.hub, config: configFile })
    await runTop(await BrokerConnection.open(api, find, flags.cluster))
    await this.unsubscribe()
    // Exits at once, because a pending request to an unresponsive broker would keep the process alive.
    process.exit()
  }
}
