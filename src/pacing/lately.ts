const GENERATION = 20_000

/** The latest entries, in two generations so that the oldest go at once. */
export class Lately<Key, Value> {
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
