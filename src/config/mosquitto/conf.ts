import { readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { systemCause } from '../formats/text-file.js'
import { BRIDGE_OPTIONS, GLOBAL_OPTIONS, LISTENER_OPTIONS, LOGIN_OPTIONS, OTHER_OPTIONS } from './directives.js'
import { readLines, splitWord, unreadable } from './lines.js'
import { type Directive, isOn, Options, pathOf } from './options.js'
import { isOpenByDefault, type Version, versionOf } from './version.js'

export interface Plugin {
  at: Directive
  path: string
  /** Without their `plugin_opt_`. */
  options: Options
}

/** What is set for one listener, or for all. */
export interface Scope {
  options: Options
  plugins: Plugin[]
}

export interface MosquittoConf {
  file: string
  listeners: Scope[]
  /** The options for logging in that apply to every listener. */
  shared: Scope
  bridges: Options[]
  general: Options
  /** Options for a listener that follow none. */
  stray: Directive[]
  /** Undefined if it is not known. */
  version: Version | undefined
  /** What `allow_anonymous` is where the config does not set it. */
  openByDefault: boolean
}

const PLUGIN_OPTION = /^(plugin|auth)_opt_/

function directivesOf(file: string, folder: string): Directive[] {
  return readLines(file).map((line) => {
    const [name, value] = splitWord(line.text)
    if (!/^[a-z][\w.-]*$/.test(name) || value === '') throw unreadable(line, 'this is not an option and its value')
    return { ...line, name, value, folder }
  })
}

/** As in Mosquitto, an included file cannot include others. */
function included(directive: Directive): Directive[] {
  const folder = pathOf(directive)
  let names: string[]
  try {
    names = readdirSync(folder).filter((name) => name.endsWith('.conf'))
  } catch (error) {
    throw unreadable(directive, `cannot read ${folder}: ${systemCause(error)}`)
  }
  const order = (name: string): string => name.toLowerCase() + name
  return names
    .sort((a, b) => (order(a) < order(b) ? -1 : 1))
    .flatMap((name) => directivesOf(join(folder, name), directive.folder))
}

function hasPerListenerSettings(directives: Directive[]): boolean {
  const [first, ...rest] = directives.filter(({ name }) => name === 'per_listener_settings')
  // Mosquitto 2.0 follows the last, and 2.1 any that is true.
  const contrary = rest.find((one) => isOn(one) !== isOn(first))
  if (contrary) throw unreadable(contrary, 'per_listener_settings is both true and false')
  if (!first || !isOn(first)) return false
  if (directives.slice(0, directives.indexOf(first)).some(({ name }) => LOGIN_OPTIONS.has(name))) {
    throw unreadable(first, 'per_listener_settings must come before the options for logging in')
  }
  return true
}

export function readConf(file: string, version?: string): MosquittoConf {
  const directives = directivesOf(file, dirname(file)).flatMap((one) =>
    one.name === 'include_dir' ? included(one) : one,
  )
  const sorter = new DirectiveSorter(hasPerListenerSettings(directives))
  for (const directive of directives) sorter.take(directive)
  const { listeners, defaultListener, shared, bridges, general } = sorter
  if (listeners.length === 0 || defaultListener.options.get('port', 'bind_address')) listeners.unshift(defaultListener)
  const stray = listeners.includes(defaultListener) ? [] : sorter.beforeAnyListener
  return {
    file,
    listeners,
    shared,
    bridges,
    general,
    stray,
    version: versionOf(directives, version),
    openByDefault: isOpenByDefault(directives, version),
  }
}

const newScope = (): Scope => ({ options: new Options(), plugins: [] })

/** Gives each directive to the listener, bridge or plugin that it belongs to. */
class DirectiveSorter {
  readonly listeners: Scope[] = []
  readonly defaultListener = newScope()
  readonly beforeAnyListener: Directive[] = []
  readonly shared = newScope()
  readonly bridges: Options[] = []
  readonly general = new Options()
  private readonly loaded = new Map<string, Plugin>()
  private plugin: Plugin | undefined
  /**
   * A listener takes the options that follow it in the same file. After a `port` there, versions differ on which
   * listener gets them.
   */
  private readonly current = new Map<string, Scope | 'unclear'>()

  constructor(private readonly perListener: boolean) {}

  take(directive: Directive): void {
    const { name, value } = directive
    if (LISTENER_OPTIONS.has(name)) this.set(this.listenerOf(directive), directive)
    else if (LOGIN_OPTIONS.has(name)) this.set(this.perListener ? this.listenerOf(directive) : this.shared, directive)
    else if (GLOBAL_OPTIONS.has(name)) this.set(this.shared, directive)
    else if (BRIDGE_OPTIONS.has(name)) this.bridgeOf(directive).add(directive)
    else if (OTHER_OPTIONS.has(name)) this.general.add(directive)
    else if (name === 'plugin_load') this.loaded.set(value.split(' ')[0], this.load(directive, splitWord(value)[1]))
    else if (PLUGIN_OPTION.test(name)) {
      if (!this.plugin) throw unreadable(directive, 'this needs a plugin above it')
      this.plugin.options.add(directive, name.replace(PLUGIN_OPTION, ''))
    } else if (name !== 'per_listener_settings') {
      throw unreadable(directive, 'this is no option of Mosquitto 2.0 or 2.1, and it may be one that restricts access')
    }
  }

  private set({ options, plugins }: Scope, directive: Directive): void {
    const { name, value } = directive
    if (name.endsWith('_file') && options.get(name)) throw unreadable(directive, `${name} is given twice`)
    if (name.endsWith('plugin')) plugins.push(this.load(directive, value))
    else if (name === 'plugin_use') {
      const plugin = this.loaded.get(value)
      if (!plugin) throw unreadable(directive, 'no plugin_load above it has this name')
      plugins.push(plugin)
      // Within a listener, both names set the same thing.
    } else options.add(directive, name === 'allow_anonymous' && this.perListener ? 'listener_allow_anonymous' : name)
  }

  private load(at: Directive, path: string): Plugin {
    this.plugin = { at, path, options: new Options() }
    return this.plugin
  }

  private bridgeOf(directive: Directive): Options {
    if (directive.name === 'connection') this.bridges.push(new Options())
    const bridge = this.bridges.at(-1)
    if (!bridge) throw unreadable(directive, `${directive.name} needs a connection above it`)
    return bridge
  }

  private listenerOf(directive: Directive): Scope {
    const { name, file } = directive
    if (name === 'listener') this.current.set(file, this.listeners[this.listeners.push(newScope()) - 1])
    if (name === 'port' || name === 'bind_address') {
      if (this.current.has(file)) this.current.set(file, 'unclear')
      return this.defaultListener
    }
    const scope = this.current.get(file) ?? this.defaultListener
    if (scope === this.defaultListener) this.beforeAnyListener.push(directive)
    if (scope !== 'unclear') return scope
    throw unreadable(directive, `${name} follows both a listener and a port or bind_address, and may belong to either`)
  }
}
