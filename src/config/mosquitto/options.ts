import { existsSync, realpathSync } from 'node:fs'
import { resolve } from 'node:path'
import { type ConfLine, isWritable, splitWord, unreadable } from './lines.js'

export interface Directive extends ConfLine {
  name: string
  value: string
  /** The folder of the main config, also for a directive in an included file. */
  folder: string
}

/** The directives of one listener, bridge or plugin, or the general ones. Of several with one name, the last counts. */
export class Options {
  private readonly byName = new Map<string, Directive[]>()
  private readonly asked = new Set<string>()

  constructor(directives: Directive[] = []) {
    for (const directive of directives) this.add(directive)
  }

  add(directive: Directive, name = directive.name): void {
    const earlier = this.byName.get(name)
    if (earlier) earlier.push(directive)
    else this.byName.set(name, [directive])
  }

  all(name: string): Directive[] {
    this.asked.add(name)
    return this.byName.get(name) ?? []
  }

  /** With several names, which are synonyms, the first that is set. */
  get(...names: string[]): Directive | undefined {
    return names.map((name) => this.all(name).at(-1)).find(Boolean)
  }

  word(name: string): string | undefined {
    const directive = this.get(name)
    return directive && splitWord(directive.value)[0]
  }

  flag(name: string): boolean | undefined {
    const directive = this.get(name)
    return directive && isOn(directive)
  }

  number(name: string): number | undefined {
    const directive = this.get(name)
    return directive && numberIn(directive, splitWord(directive.value)[0])
  }

  path(name: string): string | undefined {
    const directive = this.get(name)
    return directive && pathOf(directive)
  }

  /** The names that nothing has asked for. */
  unread(): string[] {
    return [...this.byName.keys()].filter((name) => !this.asked.has(name))
  }
}

export function isOn(directive: Directive): boolean {
  const [word] = splitWord(directive.value)
  if (/^(true|false|1|0)$/.test(word)) return word === 'true' || word === '1'
  throw unreadable(directive, `${directive.name} must be true or false${withoutQuotes(word)}`)
}

export function numberIn(directive: Directive, text: string): number {
  if (/^-?\d{1,15}$/.test(text)) return Number(text)
  throw unreadable(directive, `${directive.name} needs a whole number${withoutQuotes(text)}`)
}

export const withoutQuotes = (text: string): string => (/^["']/.test(text) ? ', without quotes' : '')

/**
 * Mosquitto resolves a relative path from its working folder, which is assumed to be either ours or its config's
 * folder.
 */
export function pathOf(directive: Directive, written = directive.value): string {
  const path = written.replace(/^"(.*)"$/, '$1')
  if (!isWritable(path)) throw unreadable(directive, 'a hubctl config cannot hold this path')
  const [here, beside] = [resolve(path), resolve(directive.folder, path)]
  if (!existsSync(here)) return beside
  if (!existsSync(beside) || realpathSync(here) === realpathSync(beside)) return here
  throw unreadable(directive, `this may mean ${here} or ${beside}, so it needs a full path`)
}
