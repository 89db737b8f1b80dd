import { isDeepStrictEqual } from 'node:util'
import type { Login } from './access.js'
import type { TokenChecker } from './jwt.js'
import { MAX_WAITING } from './password-checker.js'
import type { JwtConfig } from './principals.js'

/** Three parts in base64url, of which the first is a JSON object. */
export const isToken = (password: Buffer): boolean => /^e[wy][\w-]+\.[\w-]*\.[\w-]*$/.test(password.toString('latin1'))

/** Logs clients in by JWT. `jose` is loaded for the first of them. */
export class TokenLogins {
  private checker: Promise<TokenChecker> | undefined
  private waiting = 0

  constructor(readonly config: JwtConfig) {}

  /** Whether a reload to that config leaves the tokens that were accepted valid. */
  follows(config: JwtConfig): boolean {
    return isDeepStrictEqual(config, this.config)
  }

  async login(token: string): Promise<Login> {
    if (this.waiting >= MAX_WAITING) return { refused: 'busy', why: 'too many tokens are waiting to be checked' }
    this.checker ??= import('./jwt.js').then(({ createTokenChecker }) => createTokenChecker(this.config))
    this.waiting++
    try {
      return await (await this.checker)(token)
    } finally {
      this.waiting--
    }
  }
}
