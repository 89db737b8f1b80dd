type Fields = Record<string, unknown>

/** The JSON of an object without some of its keys. Consecutive lines mostly give the same, which is then not made again. */
export class RepeatedJson {
  private readonly omitted: Set<string>
  private last: Fields = {}
  private lastCount = 0
  private text = '{}'

  constructor(...omitted: string[]) {
    this.omitted = new Set(omitted)
  }

  of(value: object): string {
    const fields = value as Fields
    let count = 0
    let same = true
    for (const key in fields) {
      if (this.omitted.has(key)) continue
      same &&= key in this.last && fields[key] === this.last[key]
      count++
    }
    if (same && count === this.lastCount) return this.text
    this.last = {}
    for (const key in fields) if (!this.omitted.has(key)) this.last[key] = fields[key]
    this.lastCount = count
    this.text = JSON.stringify(this.last)
    return this.text
  }
}
