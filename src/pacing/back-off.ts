const FIRST_DELAY_MS = 250
const LONGEST_DELAY_MS = 30_000

/** The delay before a retry, which doubles with each failure. Jitter keeps a fleet from reconnecting all at once. */
export const backOff = (failures: number): number =>
  Math.min(FIRST_DELAY_MS * 2 ** failures, LONGEST_DELAY_MS) * (1 - Math.random() / 4)
