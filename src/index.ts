import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { EMBEDDER } from './auth/access.js'
import type { Changes } from './config/changes.js'
import type { Config } from './config/config.js'
import { type ConfigInput, configFrom, loadConfig } from './config/load.js'
import { Hub } from './hub.js'
import type { TestCase } from './observe/route-test/cases.js'
import type { RouteAnswer, RouteQuestion } from './observe/route-test/route-test.js'
import type { TestResult } from './observe/route-test/run-cases.js'
import type { SubscribeAnswer, SubscribeQuestion } from './observe/route-test/subscribe-test.js'
import { Serial } from './pacing/serial.js'
import { Slices } from './pacing/slices.js'
import { HookSet } from './plugins/hook.js'
import type { Controls } from './plugins/types.js'
import { UserError } from './text/user-error.js'
import { covers, overlaps } from './topics/filter.js'

export { ConfigError } from './config/load.js'
export type * from './plugins/types.js'
export type {
  Changes,
  ConfigInput as HubConfig,
  RouteAnswer,
  RouteQuestion,
  SubscribeAnswer,
  SubscribeQuestion,
  TestCase,
  TestResult,
}

/** A broker inside your program. `hooks` can be added at any time; the other controls need it running. */
export interface EmbeddedHub extends Controls {
  /** The URL of each listener, with its real port. */
  readonly addresses: string[]
  /** The first of them, with the scheme that MQTT clients know, such as `mqtt://127.0.0.1:41873`. */
  readonly url: string
  /** Resolves once it listens. If it rejects, nothing is left open. */
  start(): Promise<EmbeddedHub>
  /** Applies a whole new config, or with none, the same object or file again. If it rejects, nothing has changed. */
  reload(config?: ConfigInput): Promise<Changes>
  /** What a publish would do, as `hubctl route-test --json` says it. Nothing is sent, and no hook runs. */
  routeTest(question: RouteQuestion): Promise<RouteAnswer>
  /** Likewise for a subscription. */
  subscribeTest(question: SubscribeQuestion): Promise<SubscribeAnswer>
  /** Checks the cases of a `hubctl test` file against this hub. */
  test(cases: TestCase[]): Promise<TestResult>
  /** Leaves nothing that would keep the process alive. It may be started again. */
  stop(): Promise<void>
}

/**
 * `config` has the keys of a config file, or is the path of one. An object has three defaults of its own, so that
 * hubs in tests keep apart: any free port on loopback, a data folder that `stop` removes, and only warnings logged.
 */
export function createHub(config: ConfigInput | string = {}): EmbeddedHub {
  let source = config
  const hooks = new HookSet(EMBEDDER)
  let running: { hub: Hub; controls: Controls } | undefined
  let scratch: string | undefined
  const steps = new Serial()

  function current(): { hub: Hub; controls: Controls } {
    if (running === undefined) throw new UserError('The hub is not running', 'Await hub.start() first.')
    return running
  }

  async function read(from: ConfigInput | string): Promise<Config> {
    if (typeof from === 'string') return loadConfig(from, {}, running !== undefined).config
    if (from.storage?.dir === undefined) scratch ??= await mkdtemp(join(tmpdir(), 'hubctl-'))
    return configFrom({
      ...from,
      listen: from.listen ?? ['tcp://127.0.0.1:0'],
      logger: { level: 'warn', ...from.logger },
      storage: { ...from.storage, dir: from.storage?.dir ?? scratch },
    })
  }

  async function start(): Promise<EmbeddedHub> {
    if (running !== undefined) throw new UserError('The hub is running already')
    const prepare = (hub: Hub): void => {
      running = { hub, controls: hub.plugins.embed(hooks) }
    }
    try {
      await Hub.start(await read(source), { prepare })
    } catch (error) {
      await forget()
      throw error
    }
    return embedded
  }

  async function reload(next: ConfigInput | string = source): Promise<Changes> {
    const { changed, needsRestart } = await current().hub.reload(await read(next))
    source = next
    return { changed, needsRestart }
  }

  async function forget(): Promise<void> {
    if (scratch !== undefined) await rm(scratch, { recursive: true, force: true })
    running = scratch = undefined
  }

  const embedded: EmbeddedHub = {
    hooks: { add: hooks.add },
    get addresses() {
      return current()
        .hub.listeners.list()
        .map(({ url }) => url)
    },
    get url() {
      return embedded.addresses[0].replace(/^tcp:/, 'mqtt:').replace(/^(ssl|tls):/, 'mqtts:')
    },
    start: () => steps.run(start),
    reload: (next) => steps.run(() => reload(next)),
    stop: () => steps.run(async () => running?.hub.stop().finally(forget)),
    routeTest: async (question) =>
      (await import('./observe/route-test/route-test.js')).routeTest(current().hub, question, new Slices()),
    subscribeTest: async (question) =>
      (await import('./observe/route-test/subscribe-test.js')).subscribeTest(current().hub, question, new Slices()),
    async test(cases) {
      const { checkCases } = await import('./observe/route-test/cases.js')
      const { runCases } = await import('./observe/route-test/run-cases.js')
      return runCases(current().hub, checkCases(cases), new Slices())
    },
    publish: (message) => current().controls.publish(message),
    subscribe: (filter, handler) => current().controls.subscribe(filter, handler),
    kick: (clientId, why) => current().controls.kick(clientId, why),
    clients: () => current().controls.clients(),
    subscriptions: () => current().controls.subscriptions(),
    covers,
    overlaps,
    metrics: () => current().controls.metrics(),
  }
  return embedded
}
