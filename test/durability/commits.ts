import { onTestFinished } from 'vitest'
import { eventually } from '../support/hub.js'

/** Stands between a hub and its real store, to hold commits back or make them fail. */
export function interceptCommits({ store }) {
  const commit = store.commit.bind(store)
  let gate: Promise<void> | undefined
  let open = () => {}
  let begun = 0
  let waiting = 0
  let failure: string | undefined
  store.commit = async (writes) => {
    begun++
    waiting++
    await gate
    waiting--
    if (failure !== undefined) throw new Error(failure)
    return commit(writes)
  }
  const release = () => {
    gate = failure = undefined
    open()
  }
  onTestFinished(release)
  return {
    count: () => begun,
    hold() {
      gate = new Promise((resolve) => {
        open = resolve
      })
    },
    /** Resolves once a commit is being held. */
    held: () =>
      eventually(() => {
        if (waiting === 0) throw new Error('No commit has begun')
      }),
    fail(why) {
      failure = why
    },
    release,
  }
}
