import { Flags } from '@oclif/core'
import type { ApiClient } from '../../api/client/client.js'
import { type BrokerChoice, findBroker, requireBroker } from '../../api/client/discovery.js'
import { HubCommand } from './command.js'

export const clusterFlag = Flags.boolean({ summary: 'Ask every node of the cluster' })

/** The base of commands that query a running broker. */
export abstract class BrokerCommand extends HubCommand {
  static override baseFlags = {
    config: Flags.string({
      char: 'c',
      helpValue: 'FILE',
      helpGroup: 'BROKER',
      summary: 'Pick the broker that serves this config',
      exclusive: ['hub'],
    }),
    hub: Flags.string({
      helpValue: 'URL',
      helpGroup: 'BROKER',
      summary: "A remote broker's HTTP API; the token comes from HUBCTL_TOKEN",
    }),
    node: Flags.string({
      helpValue: 'NAME',
      helpGroup: 'BROKER',
      summary: 'Pick the broker of this name, or this node of the cluster',
    }),
    json: Flags.boolean({ summary: 'Print JSON' }),
  }

  protected connect(flags: BrokerChoice): Promise<ApiClient> {
    return requireBroker(flags)
  }

  protected connectIfRunning(flags: BrokerChoice): Promise<ApiClient | undefined> {
    return findBroker(flags)
  }

  /** Prints the result as JSON with `--json`, and otherwise as the text that `render` returns. */
  protected report<Result>(flags: { json?: boolean }, result: Result, render: (result: Result) => string): void {
    if (flags.json) this.printJson(result)
    else this.print(render(result))
  }
}
