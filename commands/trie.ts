import { Args, Flags } from '@oclif/core'
import { BrokerCommand } from '../src/ui/command/broker-command.js'
import { renderTrie } from '../src/ui/views/trie.js'

const BREADTH = 20

export default class Trie extends BrokerCommand {
  static override summary = 'Show the subscription trie, with the subscribers and routes on its nodes'
  static override examples = [
    '<%= config.bin %> <%= command.id %>',
    '<%= config.bin %> <%= command.id %> plant/line1 --depth 2',
    '<%= config.bin %> <%= command.id %> --match plant/line1/temp',
  ]
  static override args = {
    branch: Args.string({ description: 'Only the filters that begin with these levels', ignoreStdin: true }),
  }
  static override flags = {
    depth: Flags.integer({ min: 1, helpValue: 'N', summary: 'Show at most N levels' }),
    match: Flags.string({ helpValue: 'TOPIC', summary: 'Only the branches that this topic matches' }),
    all: Flags.boolean({ summary: `Show more than ${BREADTH} children and subscribers of a node` }),
  }

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Trie)
    const api = await this.connect(flags)
    const breadth = flags.all || flags.json || flags.match !== undefined ? undefined : BREADTH
    const lines = await api.all('trie.walk', { under: args.branch, depth: flags.depth, topic: flags.match, breadth })
    if (lines.length === 0 && !flags.json)
      this.printStatus(flags.match ? 'No filter matches.' : 'No subscriptions or routes.')
    else this.report(flags, lines, renderTrie)
  }
}
