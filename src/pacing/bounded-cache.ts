const GENERATION = 20_000

/** A map that keeps the most recently set entries. It has two generations, so eviction just drops the older one. */
export class BoundedCache<Key, Value> {
  private young = new Map<Key, Value>()
  private old = new Map<Key, Value>()

  get(key: Key): Value | undefined {
    return this.young.get(key) ?? this.old.get(key)
  }

  set(key: Key, value: Value): void {
    if (this.young.set(key, value).size < GENERATION) return
    this.old = this.young
    this.young = new Map()
  }
}
