/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1

/** The work's result or, once the time is up, what `late` returns or throws. The work itself goes on. */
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
