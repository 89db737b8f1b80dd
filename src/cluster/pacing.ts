import { setMaxListeners } from 'node:events'

/** An AbortController that also aborts when any parent does. Its signal has no limit on listeners. */
export function lifetime(...parents: AbortSignal[]): AbortController {
  const controller = new AbortController()
  setMaxListeners(0, controller.signal)
  for (const parent of parents) {
    if (parent.aborted) controller.abort()
    parent.addEventListener('abort', () => controller.abort(), { signal: controller.signal })
  }
  return controller
}

/** Runs the tasks of each key one after another. */
export class Locks {
  private readonly tails = new Map<string, Promise<unknown>>()

  hold<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
    const done = (this.tails.get(key) ?? Promise.resolve()).then(task)
    const release = (): void => {
      if (this.tails.get(key) === tail) this.tails.delete(key)
    }
    const tail = done.then(release, release)
    this.tails.set(key, tail)
    return done
  }
}

/** Returns a function that resolves after a run of the task that began after the call. Runs never overlap. */
export function coalesced(task: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve()
  let next: Promise<void> | undefined
  return () => {
    next ??= running.then(() => {
      next = undefined
      const run = task()
      running = run.catch(() => {})
      return run
    })
    return next
  }
}
