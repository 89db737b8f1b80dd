import { UserError } from '../text/user-error.js'
import { describeThrown } from './hook.js'
import type { PluginOperation } from './types.js'

export interface OperationInfo {
  name: string
  summary?: string
}

/** The operations that one plugin has added for `hubctl plugins call`. */
export class PluginOperations {
  private readonly byName = new Map<string, OperationInfo & { run: PluginOperation }>()

  add(name: string, run: PluginOperation, options?: { summary?: string }): () => void {
    if (typeof name !== 'string' || !/^[a-z\d][\w.-]*$/i.test(name))
      throw new UserError("An operation's name is one word, of letters, digits, '.', '-' and '_'")
    if (typeof run !== 'function') throw new UserError(`The operation ${name} must be a function`)
    if (this.byName.has(name)) throw new UserError(`There is an operation ${name} already`)
    const added = { name, run, summary: options?.summary === undefined ? undefined : String(options.summary) }
    this.byName.set(name, added)
    return () => void (this.byName.get(name) === added && this.byName.delete(name))
  }

  list(): OperationInfo[] {
    return [...this.byName.values()].map(({ name, summary }) => ({ name, summary }))
  }

  /** Resolves to plain JSON. Whatever goes wrong in the plugin is told to the caller, and is no bug of the broker. */
  async call(name: string, args: string[], signal: AbortSignal): Promise<unknown> {
    const operation = this.byName.get(name)
    if (operation === undefined) {
      const known = [...this.byName.keys()].join(', ')
      throw new UserError(`The plugin has no operation ${name}`, known ? `It has: ${known}.` : 'It adds none.')
    }
    try {
      return JSON.parse(JSON.stringify(await operation.run(args, { signal })) ?? 'null')
    } catch (error) {
      throw new UserError(`${name} failed: ${describeThrown(error)}`)
    }
  }
}
