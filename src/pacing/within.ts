/** The longest delay of a Node timer. A timer with a longer one fires immediately. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Returns the work's result or, after `ms`, what `late` returns or throws. The work is not cancelled. */
export async function within<Result, Late = undefined>(
  ms: number,
  work: Result | PromiseLike<Result>,
  late?: () => Late,
): Promise<Result | Late> {
  let timer: NodeJS.Timeout | undefined
  const due = new Promise<undefined>((resolve) => {
    timer = setTimeout(resolve, ms, undefined)
  })
  try {
    return await Promise.race([work, due.then(late)])
  } finally {
    clearTimeout(timer)
  }
}
