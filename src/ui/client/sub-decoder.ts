import { setTimeout as delay } from 'node:timers/promises'
import type { ApiClient } from '../../api/client/client.js'
import type { PayloadDecoder } from '../../payload/decoder.js'
import { type DecodeChoice, followingDecoder } from '../command/payload-flags.js'

/** A broker that starts takes connections a moment before its API does. */
const FIND = { tries: 20, ms: 100 }

/** Makes `sub`'s decoder, with the rules and births of its own broker if it has one. */
export class SubDecoder {
  private following = new AbortController()
  private hasBroker = false

  constructor(
    private readonly find: () => Promise<ApiClient | undefined>,
    private readonly flags: DecodeChoice & { where?: string },
    private readonly filters: string[],
  ) {}

  async open(): Promise<PayloadDecoder> {
    const api = await this.find()
    this.hasBroker = api !== undefined
    return this.follow(api)
  }

  /** A restarted broker has a new socket, and its nodes may have new aliases. Undefined if the old decoder must do. */
  async reopen(): Promise<PayloadDecoder | undefined> {
    for (let tried = 0; this.hasBroker && tried < FIND.tries; tried++) {
      const api = await this.find().catch(() => undefined)
      if (api) return this.follow(api).catch(() => undefined)
      await delay(FIND.ms)
    }
    return undefined
  }

  close(): void {
    this.following.abort()
  }

  private async follow(api: ApiClient | undefined): Promise<PayloadDecoder> {
    this.close()
    this.following = new AbortController()
    const decoder = await followingDecoder(api, this.flags, this.filters, this.following.signal)
    // A condition is judged as each message arrives, with no time to load a library.
    if (this.flags.where !== undefined) await decoder.loadAll()
    return decoder
  }
}
