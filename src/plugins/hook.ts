import { inspect } from 'node:util'
import { Signal } from '../broker/ports/signal.js'
import { within } from '../pacing/within.js'
import { UserError } from '../text/user-error.js'
import type { HookArgument, HookName, Hooks } from './types.js'

/** Whether each hook controls access. For those, a bare `false` is a failure, and must not be read as "continue". */
const GUARDS: Record<HookName, boolean> = {
  'client.authenticate': true,
  'client.authorize': true,
  'client.connected': false,
  'client.refused': false,
  'client.disconnected': false,
  'client.subscribe': false,
  'client.unsubscribe': false,
  'session.created': false,
  'session.subscribed': false,
  'session.unsubscribed': false,
  'session.terminated': false,
  'message.publish': false,
  'message.delivered': false,
  'message.acked': false,
  'message.dropped': false,
}
const HOOK_NAMES = Object.keys(GUARDS) as HookName[]

/** The result of calling a hook. Undefined means "continue". */
export type HookOutcome = { value: unknown } | { stop: string } | { failed: string } | undefined

/** A plugin may throw anything, even a value that cannot be converted to a string. */
export const describeThrown = (error: unknown): string =>
  error instanceof Error ? error.message : typeof error === 'string' ? error : inspect(error)

const isPromise = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function'

/** Rejects with `why` if the work has not settled in time. */
export const withTimeout = <Result>(ms: number, why: string, work: Result | PromiseLike<Result>): Promise<Result> =>
  within(ms, work, () => {
    throw new UserError(why)
  })

/** The time limit that all hooks for one packet share. */
export class Deadline {
  private readonly at: number

  constructor(readonly timeout: number) {
    this.at = performance.now() + timeout
  }

  get left(): number {
    return this.at - performance.now()
  }
}

/** One callback of a plugin. None of the methods that call it throws or rejects. */
export class Hook<Name extends HookName = HookName> {
  constructor(
    readonly owner: HookSet,
    readonly name: Name,
    private readonly callback: (argument: unknown) => unknown,
    readonly priority: number,
  ) {}

  /** Calls the hook synchronously, where the broker cannot wait. */
  callSync(argument: HookArgument<Name>): HookOutcome {
    try {
      const result = this.callback(argument)
      if (result === undefined) return undefined
      if (!isPromise(result)) return this.read(result)
      result.then(undefined, () => {})
      return this.fail('it returned a promise, but a publish cannot wait')
    } catch (error) {
      return this.fail(error)
    }
  }

  async callAsync(deadline: Deadline, argument: HookArgument<Name>): Promise<HookOutcome> {
    const tooLate = `no answer came within ${deadline.timeout} ms (hooks.timeout)`
    if (deadline.left <= 0) return { failed: tooLate }
    try {
      const result = this.callback(argument)
      return this.read(isPromise(result) ? await withTimeout(deadline.left, tooLate, result) : result)
    } catch (error) {
      return this.fail(error)
    }
  }

  /** Calls a hook that only observes. Returns false if later hooks must be skipped. */
  notify(argument: HookArgument<Name>): boolean {
    try {
      const result = this.callback(argument)
      if (!isPromise(result)) return !('stop' in (this.read(result) ?? {}))
      result.then(undefined, (error) => this.fail(error))
    } catch (error) {
      this.fail(error)
    }
    return true
  }

  fail(error: unknown): { failed: string } {
    this.owner.failed.emit(this.name, error)
    return { failed: describeThrown(error) }
  }

  private read(result: unknown): HookOutcome {
    if (result === false && GUARDS[this.name]) return this.fail('it returned false, not nothing, { value } or { stop }')
    if (typeof result !== 'object' || result === null) return undefined
    const { stop, value } = result as { stop?: unknown; value?: unknown }
    if (stop || stop === '') return { stop: typeof stop === 'string' && stop !== '' ? stop : 'no reason given' }
    return value === undefined ? undefined : { value }
  }
}

/** The hooks of one plugin, in the order they were added. */
export class HookSet {
  readonly changed = new Signal<[]>()
  /** `where` is a hook's name, or another kind of callback. */
  readonly failed = new Signal<[where: string, error: unknown]>()
  /** Whether the broker calls these hooks: from the end of the plugin's set-up until it is unloaded. */
  active = false
  list: Hook[] = []

  constructor(readonly name: string) {}

  readonly add: Hooks['add'] = (name, callback, { priority = 0 } = {}) => {
    if (!HOOK_NAMES.includes(name))
      throw new UserError(`There is no hook ${name}`, `The hooks are: ${HOOK_NAMES.join(', ')}`)
    if (typeof callback !== 'function') throw new UserError(`The ${name} hook must be a function`)
    if (!Number.isFinite(priority)) throw new UserError(`The priority of the ${name} hook must be a number`)
    const hook = new Hook(this, name, callback as (argument: unknown) => unknown, priority)
    this.set([...this.list, hook])
    return () => this.set(this.list.filter((other) => other !== hook))
  }

  private set(list: Hook[]): void {
    this.list = list
    this.changed.emit()
  }
}

/** The active hooks, in the order they run. A list is replaced, never modified, so a running iteration is safe. */
export type Chains = { [Name in HookName]: Hook<Name>[] }

export function chainsOf(sets: HookSet[]): Chains {
  const hooks = sets.flatMap(({ list }) => list).sort((one, other) => one.priority - other.priority)
  return Object.fromEntries(HOOK_NAMES.map((name) => [name, hooks.filter((hook) => hook.name === name)])) as Chains
}

/** Why a hook refused, for the log and the trace. */
export const refusalText = (outcome: { stop: string } | { failed: string }): string =>
  'stop' in outcome ? outcome.stop : `its hook failed: ${outcome.failed}`
