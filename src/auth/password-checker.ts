import { createHmac, randomBytes } from 'node:crypto'
import { spareThreads } from './hashes/hash-threads.js'
import { matches, type StoredPassword } from './password.js'

export const MAX_WAITING = 16_384
/** How many different slow checks one address may have waiting. */
export const MAX_CHECKS_PER_ADDRESS = 1024
const MAX_REMEMBERED = 100_000

export type CheckResult = boolean | 'busy'

interface Check {
  key: string
  stored: StoredPassword
  password: Buffer
  waiters: { abandoned: () => boolean; resolve: (result: CheckResult) => void }[]
}

/**
 * Checks passwords and tokens for a server. Slow hashes run on the spare cores. Addresses are served round-robin,
 * identical checks share one run, and a password that matched is cached.
 */
export class PasswordChecker {
  private readonly secret = randomBytes(32)
  /** The hash and password pairs that matched, as keyed digests, so that the timing of a look-up reveals nothing. */
  private readonly matched = new Set<string>()
  private readonly pending = new Map<string, Check>()
  /** The waiting checks of each address. The first address is served next. */
  private readonly queues = new Map<string, Check[]>()
  private waiting = 0
  private running = 0

  constructor(private readonly threads = spareThreads()) {}

  /** `abandoned` returns true once the caller no longer needs the answer. */
  check(
    stored: StoredPassword,
    password: Buffer,
    address: string,
    abandoned: () => boolean,
  ): CheckResult | Promise<CheckResult> {
    if (stored.cost === 0) return matches(stored, password)
    const key = createHmac('sha256', this.secret).update(`${stored.text}\0`).update(password).digest('base64')
    if (this.matched.has(key)) return true
    if (this.waiting >= MAX_WAITING) return 'busy'
    const check = this.pending.get(key) ?? this.enqueue(key, stored, password, address)
    if (!check) return 'busy'
    this.waiting++
    const result = new Promise<CheckResult>((resolve) => check.waiters.push({ abandoned, resolve }))
    if (this.running < this.threads) void this.drain()
    return result
  }

  private enqueue(key: string, stored: StoredPassword, password: Buffer, address: string): Check | undefined {
    const queue = this.queues.get(address) ?? []
    if (queue.length >= MAX_CHECKS_PER_ADDRESS) return undefined
    // The password may be a view of a read buffer.
    const check: Check = { key, stored, password: Buffer.from(password), waiters: [] }
    queue.push(check)
    this.queues.set(address, queue)
    this.pending.set(key, check)
    return check
  }

  private async drain(): Promise<void> {
    this.running++
    for (let check = this.next(); check !== undefined; check = this.next()) {
      const result = check.waiters.every(({ abandoned }) => abandoned()) ? 'busy' : await this.run(check)
      this.pending.delete(check.key)
      this.waiting -= check.waiters.length
      for (const { resolve } of check.waiters) resolve(result)
    }
    this.running--
  }

  /** Takes a check from the first address, and sends that address to the back. */
  private next(): Check | undefined {
    for (const [address, queue] of this.queues) {
      this.queues.delete(address)
      if (queue.length > 1) this.queues.set(address, queue)
      return queue.shift()
    }
    return undefined
  }

  private async run({ key, stored, password }: Check): Promise<CheckResult> {
    try {
      if (!(await matches(stored, password))) return false
    } catch {
      // A hash that parsed can fail only for lack of memory.
      return 'busy'
    }
    if (this.matched.size >= MAX_REMEMBERED) this.matched.clear()
    this.matched.add(key)
    return true
  }
}
