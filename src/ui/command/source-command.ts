import { Flags } from '@oclif/core'
import type { ApiClient } from '../../api/client/client.js'
import type { BrokerChoice } from '../../api/client/discovery.js'
import type { Observed } from '../../api/observer/observed.js'
import type { TimeSpec } from '../../config/formats/times.js'
import { BrokerCommand } from './broker-command.js'
import { checkTimeRange } from './time-flag.js'

/** The flags that select a source of events. */
export interface SourceChoice extends BrokerChoice {
  from?: string
  since?: TimeSpec
  until?: TimeSpec
}

/** The base of commands that read events, wherever those come from. */
export abstract class SourceCommand extends BrokerCommand {
  static override baseFlags = {
    ...BrokerCommand.baseFlags,
    from: Flags.string({
      helpValue: 'FILE',
      helpGroup: 'BROKER',
      summary: 'Read a bundle, a saved trace --json or a data folder',
      exclusive: ['config', 'hub', 'node'],
    }),
  }

  /** The client's `source` is set unless a running broker answers. */
  protected async source(flags: SourceChoice): Promise<ApiClient> {
    checkTimeRange(flags)
    if (flags.from === undefined) return this.connect(flags)
    const { openFile } = await import('../../api/observer/open-file.js')
    return this.serve(await openFile(flags.from))
  }

  /** Answers the API's operations within this process. */
  protected async serve(observed: Observed): Promise<ApiClient> {
    const { ObserverServer } = await import('../../api/observer/server.js')
    return new ObserverServer(observed).client
  }
}
