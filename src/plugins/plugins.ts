import { isDeepStrictEqual } from 'node:util'
import { ending } from '../broker/model/endings.js'
import type { Config, PluginConfig } from '../config/config.js'
import type { PluginDecoders } from '../payload/content.js'
import { UserError } from '../text/user-error.js'
import { authorizePublish, reviewSubscribe, reviewUnsubscribe } from './authorize.js'
import { runDecoders } from './decoders.js'
import { Extension, type PluginHost } from './extension.js'
import { chainsOf, Deadline, HookSet } from './hook.js'
import { intercept } from './intercept.js'
import { loadPlugin, type PluginInfo } from './loader.js'
import { Logins } from './login.js'
import { Observers } from './observers.js'
import type { OperationInfo } from './operations.js'
import { PluginPublisher } from './publisher.js'
import type { Controls, HookName } from './types.js'

export interface PluginStatus extends PluginInfo {
  name: string
  module: string
  state: 'loaded' | 'unloaded'
  hooks: HookName[]
  operations: OperationInfo[]
  /** The payload formats that it adds, if any. */
  decoders?: string[]
  /** Failures of its callbacks since it was loaded. */
  errors: number
  lastError?: string
}

interface LoadedPlugin {
  config: PluginConfig
  extension: Extension
  about: PluginInfo
}

/** Loads the config's plugins, and connects their hooks to the broker. */
export class Plugins {
  private readonly loaded = new Map<string, LoadedPlugin>()
  private readonly publisher: PluginPublisher
  private readonly logins: Logins
  private readonly observers: Observers
  private chains = chainsOf([])
  private program: Extension | undefined

  constructor(private readonly host: PluginHost) {
    this.publisher = new PluginPublisher(host.broker)
    this.logins = new Logins(host.broker)
    this.observers = new Observers(host.broker.events, this.chains)
  }

  /** Activates the hooks of a program that embeds the broker. */
  embed(hooks: HookSet): Controls {
    this.program = this.extend(hooks)
    hooks.active = true
    this.connect()
    return this.program.hub
  }

  async start(): Promise<void> {
    await this.swap([], await this.setUp(this.configs))
  }

  async stop(): Promise<void> {
    const { broker } = this.host
    const extensions = this.extensions.reverse()
    if (extensions.length === 0) return
    // Route what the hooks last published while they are still active.
    await broker.turn.run(() => {})
    for (const { hooks } of extensions) hooks.active = false
    this.loaded.clear()
    this.program = undefined
    this.connect()
    for (const extension of extensions) await extension.close()
    await broker.turn.run(() => {})
    // A failing store has been reported already, and the other parts must still stop.
    await broker.saved().catch(() => {})
  }

  /** Sets up the plugins that are new or changed in `config`. If one fails this throws, and nothing has changed. */
  async stage(config: Config): Promise<Record<'commit' | 'abandon', () => Promise<void>>> {
    const changed = config.plugins.filter((wanted) => !this.configs.some((old) => isDeepStrictEqual(old, wanted)))
    const staged = await this.setUp(changed)
    const removed = (): string[] =>
      [...this.loaded.keys()].filter((name) => !config.plugins.some((wanted) => wanted.name === name))
    return { commit: () => this.swap(removed(), staged), abandon: () => closeAll(staged) }
  }

  /** The names of the plugins that have this hook, in the order they run. */
  namesFor(hook: HookName): string[] {
    return [...new Set(this.chains[hook].map(({ owner }) => owner.name))]
  }

  readonly decode: PluginDecoders = (requests) =>
    runDecoders(requests, (format) =>
      this.extensions.find(({ decoders }) => decoders.has(format))?.decoders.get(format),
    )

  list(): PluginStatus[] {
    return this.configs.map((config) => this.statusOf(config))
  }

  /** Loads the plugin's file again. A loaded instance is replaced in a single step, or stays if the new one fails. */
  async load(name: string): Promise<PluginStatus> {
    const config = this.configOf(name)
    const staged = await this.setUp([config])
    if (!this.configs.some((current) => isDeepStrictEqual(current, config))) {
      await closeAll(staged)
      throw new UserError(`A reload changed the plugin ${name} while it was loading`)
    }
    await this.swap([], staged)
    return this.statusOf(config)
  }

  async unload(name: string): Promise<PluginStatus> {
    const config = this.configOf(name)
    if (!this.loaded.has(name)) throw new UserError(`The plugin ${name} is not loaded`)
    await this.swap([name], [])
    return this.statusOf(config)
  }

  /** Runs an operation that the plugin added. */
  async call(name: string, operation: string, args: string[], signal: AbortSignal): Promise<unknown> {
    const plugin = this.loaded.get(name)
    if (plugin === undefined) throw new UserError(`The plugin ${name} is not loaded`, `hubctl plugins load ${name}`)
    return plugin.extension.operations.call(operation, args, signal)
  }

  private get configs(): PluginConfig[] {
    return this.host.broker.config.plugins
  }

  /** Hooks of equal priority run in this order. */
  private get extensions(): Extension[] {
    const plugins = this.configs.map(({ name }) => this.loaded.get(name)?.extension)
    return [this.program, ...plugins].filter((extension) => extension !== undefined)
  }

  private configOf(name: string): PluginConfig {
    const config = this.configs.find((each) => each.name === name)
    if (config === undefined) throw new UserError(`The config names no plugin ${name}`)
    return config
  }

  private statusOf({ name, module }: PluginConfig): PluginStatus {
    const { extension, about } = this.loaded.get(name) ?? {}
    return {
      name,
      module,
      state: extension ? 'loaded' : 'unloaded',
      ...about,
      hooks: [...new Set(extension?.hooks.list.map((hook) => hook.name))],
      decoders: extension?.decoders.size ? [...extension.decoders.keys()] : undefined,
      operations: extension?.operations.list() ?? [],
      errors: extension?.errors ?? 0,
      lastError: extension?.lastError,
    }
  }

  private extend(hooks: HookSet): Extension {
    return new Extension(hooks, this.host, this.publisher, () => this.connect())
  }

  private async setUp(configs: PluginConfig[]): Promise<LoadedPlugin[]> {
    const staged: LoadedPlugin[] = []
    try {
      for (const config of configs) {
        const extension = this.extend(new HookSet(config.name))
        staged.push({ config, extension, about: await loadPlugin(config, extension) })
      }
      if (this.host.broker.stopping) throw new UserError('The broker is shutting down')
    } catch (error) {
      await closeAll(staged)
      throw error
    }
    return staged
  }

  /** Replaces the hooks in one step, so that no message or login goes unchecked in between. */
  private async swap(removed: string[], added: LoadedPlugin[]): Promise<void> {
    const { broker, log } = this.host
    const names = [...removed, ...added.map(({ config }) => config.name)]
    const old = names.flatMap((name) => this.loaded.get(name) ?? [])
    for (const { config, extension } of old) {
      extension.hooks.active = false
      this.loaded.delete(config.name)
    }
    for (const plugin of added) {
      plugin.extension.hooks.active = true
      this.loaded.set(plugin.config.name, plugin)
    }
    this.connect()
    if (names.length > 0) await broker.turn.run(() => this.reviewSessions(names))
    await closeAll(old)
    for (const name of names) log.info({ plugin: name }, this.loaded.has(name) ? 'plugin loaded' : 'plugin unloaded')
  }

  /** Revokes the logins and subscriptions that earlier instances of these plugins granted. */
  private reviewSessions(names: string[]): void {
    const { sessions, hooks } = this.host.broker
    const loggedIn = []
    for (const { identity, connection, subscriptions } of [...sessions, ...sessions.mirrors()]) {
      if (identity.kind === 'plugin' && names.includes(identity.plugin as string)) loggedIn.push(connection)
      for (const each of subscriptions.values()) if (each.grantedBy !== undefined) each.checkPermits(hooks.grantors)
    }
    for (const connection of loggedIn)
      connection?.close(ending('revoked', 'the plugin that let it in was unloaded or replaced'))
  }

  /** Installs the broker's hook callbacks. A callback with no hooks stays unset, so it costs nothing. */
  private connect(): void {
    const { broker } = this.host
    const { hooks } = broker
    const sets = this.extensions.map((extension) => extension.hooks)
    const chains = chainsOf(sets)
    const { 'client.authenticate': login, 'client.authorize': authorize, 'message.publish': publish } = chains
    const { 'client.subscribe': subscribe, 'client.unsubscribe': unsubscribe } = chains
    const deadline = (): Deadline => new Deadline(broker.config.hooks.timeout)
    this.chains = chains
    hooks.grantors.clear()
    for (const { name } of sets) hooks.grantors.add(name)
    hooks.authenticate = ifAny(login, (credentials, builtIn) => this.logins.check(login, credentials, builtIn))
    hooks.authorizePublish = ifAny(authorize, (requester, message) => authorizePublish(authorize, requester, message))
    hooks.publish = ifAny(publish, (message) => intercept(publish, message))
    hooks.subscribe = ifAny([...authorize, ...subscribe], (session, requests) =>
      reviewSubscribe(chains, deadline(), session, requests),
    )
    hooks.unsubscribe = ifAny(unsubscribe, (session, filters) =>
      reviewUnsubscribe(unsubscribe, deadline(), session, filters),
    )
    this.observers.follow(chains)
  }
}

const ifAny = <Callback>(chain: unknown[], callback: Callback): Callback | undefined =>
  chain.length > 0 ? callback : undefined

async function closeAll(plugins: LoadedPlugin[]): Promise<void> {
  for (const { extension } of plugins.toReversed()) await extension.close()
}
