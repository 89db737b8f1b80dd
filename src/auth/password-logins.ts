import { setTimeout as sleep } from 'node:timers/promises'
import type { Credentials, Identity, Login, Visitor } from './access.js'
import type { Account } from './account.js'
import type { StoredPassword } from './password.js'
import { type CheckResult, MAX_WAITING, PasswordChecker } from './password-checker.js'
import { LoginThrottle } from './throttle.js'

const BUSY: Login = { refused: 'busy', why: 'too many logins are waiting for their passwords to be checked' }

export type Eventually<Value> = Value | Promise<Value>

export function andThen<Value, Result>(
  value: Eventually<Value>,
  next: (value: Value) => Eventually<Result>,
): Eventually<Result> {
  return value instanceof Promise ? value.then(next) : next(value)
}

export const visitorOf = ({ clientId, username, peer }: Credentials): Visitor => ({
  clientId,
  username,
  address: peer.address,
})

/** Who a client says that it is. */
interface Claim {
  /** Unset if there is no such user. */
  account: Account | undefined
  identity: Identity
  /** The slowest hash in use. Every failure takes as long as it does, so that timing reveals no user names. */
  slowest: StoredPassword
}

/** Logs clients in by password, and slows those who keep failing. It outlasts reloads of the config. */
export class PasswordLogins {
  private readonly checker = new PasswordChecker()
  private readonly throttle = new LoginThrottle()
  private delayed = 0

  login(credentials: Credentials, claim: Claim, abandoned: () => boolean): Eventually<Login> {
    // Copied, because it may be a view of a read buffer.
    const attempt = { ...credentials, password: Buffer.from(credentials.password ?? '') }
    const { address } = credentials.peer
    const delay = this.throttle.delayFor(visitorOf(credentials))
    if (delay === 0) return this.check(attempt, claim, address, abandoned)
    // The right password is delayed too. Otherwise an attacker could take any slow answer as a failure and hang up
    // early.
    if (this.delayed >= MAX_WAITING) return BUSY
    this.delayed++
    return sleep(delay, undefined, { ref: false }).then(() => {
      this.delayed--
      // A queue of their own keeps a guesser's slow hashes from holding up the others at its address.
      return abandoned() ? BUSY : this.check(attempt, claim, `${address} delayed`, abandoned)
    })
  }

  private check(
    attempt: Credentials & { password: Buffer },
    { account, identity, slowest }: Claim,
    queue: string,
    abandoned: () => boolean,
  ): Eventually<Login> {
    const { username, password, peer } = attempt
    const check = (stored: StoredPassword): Eventually<CheckResult> =>
      this.checker.check(stored, password, queue, abandoned)
    const refuse = (why: string, costPaid: number): Eventually<Login> => {
      this.throttle.failed(visitorOf(attempt))
      const refusal: Login = { refused: 'bad-credentials', why }
      if (costPaid >= slowest.cost) return refusal
      const decoy = { ...slowest, text: `decoy ${username}`, expected: Buffer.alloc(slowest.expected.length) }
      return andThen(check(decoy), (result) => (result === 'busy' ? BUSY : refusal))
    }
    const whyRefused = account ? account.whyRefused(peer) : 'no principal has this user name'
    const stored = account?.password
    if (whyRefused !== undefined || !stored) return refuse(whyRefused as string, -1)
    return andThen(check(stored), (result): Eventually<Login> => {
      if (result === 'busy') return BUSY
      if (!result) return refuse(password.length > 0 ? 'the password is wrong' : 'no password was given', stored.cost)
      this.throttle.succeeded(visitorOf(attempt))
      return { identity }
    })
  }
}
