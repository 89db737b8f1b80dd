import { stat } from 'node:fs/promises'
import { setTimeout as delay } from 'node:timers/promises'
import { Flags } from '@oclif/core'
import { chalkStderr } from 'chalk'
import type { ApiClient } from '../../api/client/client.js'
import type { BrokerChoice } from '../../api/client/discovery.js'
import type { Observed } from '../../api/observer/observed.js'
import type { SubscriberSource } from '../../api/observer/subscriber-source.js'
import { type TimeSpec, timeOf } from '../../config/formats/times.js'
import { LONGEST_TIMER_MS } from '../../pacing/within.js'
import { printable } from '../../text/printable.js'
import { UserError } from '../../text/user-error.js'
import { formatDuration } from '../layout/format.js'
import { BrokerCommand } from './broker-command.js'
import { fail } from './command.js'
import { loginTarget } from './login-flags.js'
import { checkTimeRange } from './time-flag.js'
import { checkUrlChoice, type UrlChoice } from './url-flags.js'

const LISTEN_MS = 3000

/** The flags that select a source of events. */
export interface SourceChoice extends BrokerChoice, UrlChoice {
  from?: string
  since?: TimeSpec
  until?: TimeSpec
}

/** How a command reads a subscription: as a trace of these filters, on a screen, or once after listening a while. */
export type Reading = { filters: string[] } | 'screen' | 'once'

async function openPath(path: string): Promise<Observed> {
  if (!(await stat(path).catch(() => undefined))?.isDirectory())
    return (await import('../../api/observer/open-file.js')).openFile(path)
  const observed = await (await import('../../api/observer/open-folder.js')).openFolder(path)
  if (observed) return observed
  throw new UserError(`There is no recording in ${path}`, "Name a broker's data folder, which is its storage.dir.")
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

  private subscription: SubscriberSource | undefined

  /** The client's `source` is set unless a running broker answers. */
  protected async source(flags: SourceChoice, reading: Reading = 'once'): Promise<ApiClient> {
    checkUrlChoice(flags)
    checkTimeRange(flags)
    if (flags.until !== undefined && timeOf(flags.until, Date.now()) > Date.now())
      this.printStatus(chalkStderr.yellow('--until is still to come, so this ends now.'))
    if (flags.url !== undefined) return this.subscribe(flags.url, flags, reading)
    if (flags.from !== undefined) return this.serve(await openPath(flags.from))
    if (!this.readsPast(flags)) return this.connect(flags)
    return (await this.connectIfRunning(flags)) ?? this.stoppedBroker(flags)
  }

  /** A saved trace does not say which filters it had, so an answer from it may be empty only because of them. */
  protected noteUntraced({ source }: ApiClient): void {
    if (source?.kind === 'file' && source.blindSpots.includes('untraced'))
      this.printStatus(chalkStderr.yellow('This is a saved trace, so it lacks whatever its filters left out.'))
  }

  /** Whether a stopped broker's recording can answer. */
  protected readsPast({ since, until }: SourceChoice): boolean {
    return (since ?? until) !== undefined
  }

  /** Reads the data folder that `serve` would use. With no recording there, it fails as for any missing broker. */
  private async stoppedBroker(flags: SourceChoice): Promise<ApiClient> {
    const { findConfigFile, loadConfig } = await import('../../config/load.js')
    const { openFolder } = await import('../../api/observer/open-folder.js')
    const { name, storage, payloads } = loadConfig(findConfigFile(flags.config)).config
    const observed = (flags.node ?? name) === name ? await openFolder(storage.dir, payloads) : undefined
    if (observed === undefined) return this.connect(flags)
    this.printStatus(
      chalkStderr.yellow(printable(`No broker is running, so this is from the recording in ${storage.dir}.`)),
    )
    return this.serve(observed)
  }

  /** Answers the API's operations within this process. */
  protected async serve(observed: Observed): Promise<ApiClient> {
    const { ObserverServer } = await import('../../api/observer/server.js')
    return new ObserverServer(observed).client
  }

  /** Disconnects in order, if the source is a subscription. */
  protected async unsubscribe(): Promise<void> {
    this.subscription?.stop()
    await this.subscription?.ended.catch(() => {})
  }

  protected override async finally(error: Error | undefined): Promise<unknown> {
    await this.unsubscribe()
    return super.finally(error)
  }

  private async subscribe(url: string, flags: UrlChoice, reading: Reading): Promise<ApiClient> {
    const { SubscriberSource } = await import('../../api/observer/subscriber-source.js')
    const { lostText } = await import('../client/sub-text.js')
    const isTrace = typeof reading === 'object'
    const target = loginTarget(url, flags)
    const source = new SubscriberSource(target, isTrace ? reading.filters : (flags.filter ?? []), (error) => {
      if (reading !== 'screen') this.printStatus(lostText(error))
    })
    this.subscription = source
    await source.subscribed
    source.ended.catch((error: UserError) => {
      // Printed last, once a full screen has been left.
      process.once('exit', () => fail(error)).exit(1)
    })
    if (!isTrace) source.release()
    if (reading === 'once') {
      const ms = Math.min(flags.for ?? LISTEN_MS, LONGEST_TIMER_MS)
      this.printStatus(printable(`Listening to ${target.shown} for ${formatDuration(ms)}; --for gives it longer.`))
      await delay(ms)
    }
    return this.serve(source.observed)
  }
}
