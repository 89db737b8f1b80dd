/** The real `Clock` of a broker. */
export const SYSTEM_CLOCK = {
  monotonic: (): number => performance.now(),
  wall: Date.now,
  defer: setImmediate,
  after: setTimeout,
}
