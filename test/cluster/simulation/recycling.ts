const LARGE_BYTES = 2048

/**
 * Runs the task with large arrays reused from earlier tasks. Each broker reserves about 20 MB, and collecting that
 * garbage would take most of a schedule's time.
 */
export async function withRecycledMemory(task) {
  const real = { allocUnsafeSlow: Buffer.allocUnsafeSlow, Int32Array, Float64Array }
  const recycling = (Type) =>
    new Proxy(Type, {
      construct: (_type, [length, ...rest]) =>
        length * Type.BYTES_PER_ELEMENT >= LARGE_BYTES
          ? take(`${Type.name} ${length}`, () => new Type(length)).fill(0)
          : new Type(length, ...rest),
    })
  Buffer.allocUnsafeSlow = (size) =>
    size >= LARGE_BYTES ? take(size, () => real.allocUnsafeSlow(size)) : real.allocUnsafeSlow(size)
  Object.assign(globalThis, { Int32Array: recycling(Int32Array), Float64Array: recycling(Float64Array) })
  try {
    return await task()
  } finally {
    Buffer.allocUnsafeSlow = real.allocUnsafeSlow
    Object.assign(globalThis, { Int32Array: real.Int32Array, Float64Array: real.Float64Array })
    for (const pool of pools.values()) pool.taken = 0
  }
}

/** By type and size. */
const pools = new Map()

function take(kind, make) {
  if (!pools.has(kind)) pools.set(kind, { arrays: [], taken: 0 })
  const pool = pools.get(kind)
  if (pool.taken === pool.arrays.length) pool.arrays.push(make())
  return pool.arrays[pool.taken++]
}
