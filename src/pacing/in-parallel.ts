/**
 * Runs the task for every item, `width` at a time. After a failure no more tasks start, and it throws once the running
 * ones have ended.
 */
export async function inParallel<Item>(
  items: Iterable<Item>,
  width: number,
  task: (item: Item) => Promise<unknown>,
): Promise<void> {
  const all = [...items]
  const failures: unknown[] = []
  let next = 0
  const work = async (): Promise<void> => {
    while (next < all.length && failures.length === 0) await task(all[next++]).catch((error) => failures.push(error))
  }
  await Promise.all(Array.from({ length: Math.min(width, all.length) }, work))
  if (failures.length > 0) throw failures[0]
}
