/** A seeded random number generator: a 32-bit counter through an integer hash. */
export class Dice {
  private state

  constructor(seed) {
    this.state = Math.imul(seed, 0x2c1b3c6d)
  }

  /** From 0 up to 1. */
  fraction() {
    this.state = (this.state + 0x9e3779b9) | 0
    let bits = Math.imul(this.state ^ (this.state >>> 16), 0x21f0aaad)
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97)
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32
  }

  below(limit) {
    return Math.floor(this.fraction() * limit)
  }

  chance(probability) {
    return probability > 0 && this.fraction() < probability
  }

  pick(items) {
    return items[this.below(items.length)]
  }

  /** Each order of magnitude is as likely as the next. */
  duration(least, most) {
    return least * (most / least) ** this.fraction()
  }

  shuffled(items) {
    const left = [...items]
    return items.map(() => left.splice(this.below(left.length), 1)[0])
  }
}
