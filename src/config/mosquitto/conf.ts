import { existsSync, readdirSync, realpathSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { systemCause } from '../formats/text-file.js'
import { GLOBAL_LOGIN_OPTIONS, isNoAccessRule, LISTENER_OPTIONS, LOGIN_OPTIONS } from './directives.js'
import { type ConfLine, readLines, splitWord, unreadable } from './lines.js'

export interface Directive extends ConfLine {
  name: string
  value: string
  /** The folder of the main config, also for a directive in an included file. */
  folder: string
}

/** The last directive of each name. */
export type Options = Map<string, Directive>

export interface MosquittoConf {
  /** The options that apply to each listener, including those for logging in. */
  listeners: Options[]
  /** Every other directive. */
  others: Directive[]
}

export function isOn(directive: Directive | undefined): boolean {
  if (!directive) return false
  const [word] = splitWord(directive.value)
  if (!/^(true|false|1|0)$/.test(word)) throw unreadable(directive, `${directive.name} must be true or false`)
  return word === 'true' || word === '1'
}

/**
 * Mosquitto resolves a relative path from its working folder, which is assumed to be either ours or its config's
 * folder.
 */
export function pathOf(directive: Directive): string {
  const path = directive.value.replace(/^"(.*)"$/, '$1')
  const [here, beside] = [resolve(path), resolve(directive.folder, path)]
  if (!existsSync(here)) return beside
  if (!existsSync(beside) || realpathSync(here) === realpathSync(beside)) return here
  throw unreadable(directive, `this may mean ${here} or ${beside}, so it needs a full path`)
}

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
  const [first, second] = directives.filter(({ name }) => name === 'per_listener_settings')
  // Mosquitto 2.0 follows the last, and 2.1 any that is true.
  if (second && directives.some((one) => one.name === second.name && isOn(one) !== isOn(first))) {
    throw unreadable(second, 'per_listener_settings is both true and false')
  }
  if (!isOn(first)) return false
  if (directives.slice(0, directives.indexOf(first)).some(({ name }) => LOGIN_OPTIONS.has(name))) {
    throw unreadable(first, 'per_listener_settings must come before the options for logging in')
  }
  return true
}

export function readConf(file: string): MosquittoConf {
  const directives = directivesOf(file, dirname(file)).flatMap((one) =>
    one.name === 'include_dir' ? included(one) : one,
  )
  const perListener = hasPerListenerSettings(directives)
  const shared: Options = new Map()
  const defaultListener: Options = new Map()
  const listeners: Options[] = []
  const others: Directive[] = []
  /**
   * A listener takes the options that follow it in the same file. After a `port` there, versions differ on which
   * listener gets them.
   */
  const current = new Map<string, Options | 'unclear'>()

  const listenerOf = (directive: Directive): Options => {
    const { name, file } = directive
    if (name === 'listener') current.set(file, listeners[listeners.push(new Map()) - 1])
    if (name === 'port' || name === 'bind_address') {
      if (current.has(file)) current.set(file, 'unclear')
      return defaultListener
    }
    const options = current.get(file) ?? defaultListener
    if (options !== 'unclear') return options
    throw unreadable(directive, `${name} follows both a listener and a port or bind_address, and may belong to either`)
  }

  for (const directive of directives) {
    const { name } = directive
    let options: Options | undefined
    if (LISTENER_OPTIONS.has(name) || (perListener && LOGIN_OPTIONS.has(name))) options = listenerOf(directive)
    else if (LOGIN_OPTIONS.has(name) || GLOBAL_LOGIN_OPTIONS.has(name)) options = shared
    else if (isNoAccessRule(name)) others.push(directive)
    else if (name !== 'per_listener_settings') {
      throw unreadable(directive, 'this is no option of Mosquitto 2.0 or 2.1, and it may be one that restricts access')
    }
    if (name.endsWith('_file') && options?.has(name)) throw unreadable(directive, `${name} is given twice`)
    // Within a listener, both names set the same thing.
    options?.set(name === 'allow_anonymous' && perListener ? 'listener_allow_anonymous' : name, directive)
  }
  if (listeners.length === 0 || defaultListener.has('port') || defaultListener.has('bind_address')) {
    listeners.unshift(defaultListener)
  } else others.push(...defaultListener.values())
  return { listeners: listeners.map((own) => new Map([...shared, ...own])), others }
}
