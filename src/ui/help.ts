import { Help } from '@oclif/core'

/** The groups of `hubctl --help`, most needed first. */
const GROUPS: Record<string, string[]> = {
  'START HERE': ['serve', 'trace', 'doctor', 'top', 'route-test', 'proxy'],
  CONFIGURE: ['init', 'validate-config', 'test', 'reload', 'hash-password', 'config', 'users', 'bans'],
  INSPECT: ['status', 'plot', 'bundle', 'clients', 'sessions', 'subscriptions', 'topics', 'retained', 'trie'],
  OPERATE: ['alarms', 'metrics', 'dead-letters', 'bridges', 'cluster', 'listeners', 'plugins', 'store', 'debug'],
  'PUBLISH AND SUBSCRIBE': ['pub', 'sub', 'replay', 'bench'],
}

/** Lists the commands by purpose, where oclif would list them by name. */
export default class GroupedHelp extends Help {
  protected override async showRootHelp(): Promise<void> {
    const summaries = new Map<string, string | undefined>()
    for (const command of this.sortedCommands) summaries.set(command.id, this.summary(command))
    for (const { name, description } of this.sortedTopics) summaries.set(name, description)
    const topLevel = [...summaries.keys()].filter((name) => !/[: ]/.test(name))
    const grouped = Object.values(GROUPS).flat()
    const width = Math.max(...topLevel.map((name) => name.length))
    this.log(`${this.formatRoot()}\n`)
    for (const [title, names] of Object.entries({
      ...GROUPS,
      OTHER: topLevel.filter((name) => !grouped.includes(name)),
    })) {
      const rows = names.map((name) => [name.padEnd(width), summaries.get(name)])
      const list = this.renderList(rows, { indentation: 2, spacer: '\n', stripAnsi: this.opts.stripAnsi })
      this.log(`${this.section(title, list)}\n`)
    }
  }
}
