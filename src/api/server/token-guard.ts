import { createHash } from 'node:crypto'
import type { IncomingMessage } from 'node:http'
import { setTimeout } from 'node:timers/promises'
import { parsePassword, type StoredPassword } from '../../auth/password.js'
import { PasswordChecker } from '../../auth/password-checker.js'
import { LoginThrottle } from '../../auth/throttle.js'
import { type ApiToken, TOKEN_SCOPES, type TokenScope } from '../../config/config.js'
import { ApiError } from '../protocol.js'

/** Requests from one address that may wait to have their tokens checked. */
export const MAX_WAITING_PER_ADDRESS = 64

const widthOf = (scope: TokenScope): number => TOKEN_SCOPES.indexOf(scope)

const tooMany = (): ApiError =>
  new ApiError(429, 'Too many tokens from this address wait to be checked', 'Try again shortly.')

/** Checks bearer tokens. Slow hashes run off the event loop, one at a time, and an address that keeps failing waits. */
export class TokenGuard {
  private hashes: { hash: StoredPassword; scope: TokenScope }[] = []
  /** Digests of tokens that matched, so that the last token in the list does not first fail all the others each time. */
  private accepted = new Map<string, TokenScope>()
  private readonly checker = new PasswordChecker()
  private readonly throttle = new LoginThrottle()
  private readonly waiting = new Map<string, number>()

  constructor(private readonly onWrongToken: (address: string) => void) {}

  /** Returns whether any token that was valid no longer is, or has another scope. */
  setTokens(tokens: ApiToken[]): boolean {
    const revoked = this.hashes.some(
      (old) => !tokens.some(({ token, scope }) => token === old.hash.text && scope === old.scope),
    )
    // The narrowest first, which is what a token gets if it is listed twice.
    this.hashes = tokens
      .map(({ token, scope }) => ({ hash: parsePassword(token), scope }))
      .sort((one, other) => widthOf(one.scope) - widthOf(other.scope))
    this.accepted = new Map()
    return revoked
  }

  /** Throws unless the request has a valid token, with the scope that is `needed` or a wider one. */
  async check(request: IncomingMessage, needed: TokenScope, signal: AbortSignal): Promise<void> {
    const scope = await this.scopeOf(request, signal)
    if (widthOf(scope) >= widthOf(needed)) return
    const what = scope === 'read' ? 'is read-only' : 'is good for metrics alone'
    throw new ApiError(403, `The token ${what}`, `This needs a token with the scope ${needed}: see api.tokens.`)
  }

  private async scopeOf({ headers, socket }: IncomingMessage, signal: AbortSignal): Promise<TokenScope> {
    const token = /^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1]
    if (token === undefined) throw new ApiError(401, 'A token is needed', 'Send it as Authorization: Bearer TOKEN.')
    const address = socket.remoteAddress ?? ''
    const waiting = this.waiting.get(address) ?? 0
    if (waiting >= MAX_WAITING_PER_ADDRESS) throw tooMany()
    this.waiting.set(address, waiting + 1)
    const delay = this.throttle.delayFor({ address })
    try {
      // The right token waits too, or a guesser could hang up on every slow answer and lose no time.
      if (delay > 0) await setTimeout(delay, undefined, { ref: false })
      const scope = await this.find(Buffer.from(token, 'latin1'), address, signal)
      if (scope !== undefined) return scope
    } finally {
      const left = (this.waiting.get(address) ?? 1) - 1
      if (left === 0) this.waiting.delete(address)
      else this.waiting.set(address, left)
    }
    // Only the first few failures are reported, so that an attacker cannot fill the log.
    if (this.throttle.delayFor({ address }) === 0) this.onWrongToken(address)
    this.throttle.failed({ address })
    throw new ApiError(401, 'The token is wrong', 'Give a token whose hash is in api.tokens, not the hash itself.')
  }

  private async find(token: Buffer, address: string, signal: AbortSignal): Promise<TokenScope | undefined> {
    // A reload replaces both, so a check that is still running cannot add to the new set.
    const { hashes, accepted } = this
    const digest = createHash('sha256').update(token).digest('base64')
    if (accepted.has(digest)) return accepted.get(digest)
    for (const { hash, scope } of hashes) {
      const result = await this.checker.check(hash, token, address, () => signal.aborted)
      if (result === 'busy') throw tooMany()
      if (!result) continue
      accepted.set(digest, scope)
      return scope
    }
    return undefined
  }
}
