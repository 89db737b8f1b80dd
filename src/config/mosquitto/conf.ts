import { existsSync, readdirSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { systemCause } from '../text-file.js'
import { type Line, readLines, splitWord, unreadable } from './lines.js'

export interface Directive extends Line {
  name: string
  value: string
}

/** The last directive of each name. */
export type Options = Map<string, Directive>

export interface MosquittoConf {
  /** Each with the options that apply to it, those for logging in included. */
  listeners: Options[]
  /** Every other directive. */
  others: Directive[]
}

const LISTENER_OPTIONS = new Set([
  ...['listener', 'port', 'bind_address', 'bind_interface', 'protocol', 'socket_domain', 'mount_point'],
  ...['certfile', 'keyfile', 'cafile', 'capath', 'crlfile', 'psk_hint', 'require_certificate'],
  ...['use_identity_as_username', 'use_subject_as_username', 'use_username_as_clientid', 'listener_allow_anonymous'],
])
/** These hold for every listener, unless `per_listener_settings` is on. */
const LOGIN_OPTIONS = new Set(['allow_anonymous', 'password_file', 'acl_file', 'plugin', 'auth_plugin'])
const GLOBAL_LOGIN_OPTIONS = new Set(['global_plugin', 'plugin_load', 'clientid_prefixes'])

export function isOn(directive: Directive | undefined): boolean {
  if (!directive) return false
  const [word] = splitWord(directive.value)
  if (!/^(true|false|1|0)$/.test(word)) throw unreadable(directive, `${directive.name} must be true or false`)
  return word === 'true' || word === '1'
}

/** Mosquitto reads a relative path from the folder it was started in, which is either this one or its config's. */
export function pathOf({ file, value }: Directive): string {
  const path = value.replace(/^"(.*)"$/, '$1')
  return existsSync(path) ? resolve(path) : resolve(dirname(file), path)
}

function directivesOf(file: string): Directive[] {
  return readLines(file).map((line) => {
    const [name, value] = splitWord(line.text)
    if (!/^[a-z][\w.-]*$/.test(name) || value === '') throw unreadable(line, 'this is not an option and its value')
    return { ...line, name, value }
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
  return names.sort((a, b) => (order(a) < order(b) ? -1 : 1)).flatMap((name) => directivesOf(join(folder, name)))
}

export function readConf(file: string): MosquittoConf {
  const directives = directivesOf(file).flatMap((one) => (one.name === 'include_dir' ? included(one) : one))
  const perListener = isOn(directives.findLast(({ name }) => name === 'per_listener_settings'))
  const shared: Options = new Map()
  const defaultListener: Options = new Map()
  const listeners: Options[] = []
  const others: Directive[] = []
  for (const directive of directives) {
    const { name } = directive
    if (name === 'listener') listeners.push(new Map())
    const current = (name !== 'port' && name !== 'bind_address' && listeners.at(-1)) || defaultListener
    let options: Options | undefined
    if (LISTENER_OPTIONS.has(name) || (perListener && LOGIN_OPTIONS.has(name))) options = current
    else if (LOGIN_OPTIONS.has(name) || GLOBAL_LOGIN_OPTIONS.has(name)) options = shared
    else if (name !== 'per_listener_settings') others.push(directive)
    if (name.endsWith('_file') && options?.has(name)) throw unreadable(directive, `${name} is given twice`)
    options?.set(name, directive)
  }
  if (listeners.length === 0 || defaultListener.has('port') || defaultListener.has('bind_address')) {
    listeners.unshift(defaultListener)
  }
  return { listeners: listeners.map((own) => new Map([...shared, ...own])), others }
}
