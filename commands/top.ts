import { findBroker } from '../src/api/discovery.js'
import { BrokerCommand } from '../src/ui/broker-command.js'
import { Link } from '../src/ui/top/link.js'
import { renderSnapshot, takeSnapshot } from '../src/ui/top/snapshot.js'
import { hasTerminal, runTop } from '../src/ui/top/top.js'

export default class Top extends BrokerCommand {
  static override summary = 'Watch the broker, full screen'
  static override description =
    "Rates and alarms, sessions, the subscription trie, topics, the live flow, doctor's findings and the runtime. Tab moves between them, and q quits. With --json, or without a terminal, it prints one snapshot."
  static override examples = [
    '<%= config.bin %> top',
    '<%= config.bin %> top --hub https://edge-1:8080',
    '<%= config.bin %> top --json',
  ]

  async run(): Promise<void> {
    const { flags } = await this.parse(Top)
    const api = await this.connect(flags)
    if (flags.json || !hasTerminal()) return this.report(flags, await takeSnapshot(api), renderSnapshot)
    await runTop(await Link.open(api, ({ configFile }) => findBroker({ hub: flags.hub, config: configFile })))
    // A question to a broker that does not answer must not keep the prompt waiting.
    process.exit()
  }
}
