import type { Credentials, Login, Verdict } from '../../auth/access.js'
import type { Message } from '../model/message.js'
import type { SubscriptionOptions } from '../model/subscription-options.js'
import type { Session } from '../session/session.js'

export interface SubscribeRequest extends SubscriptionOptions {
  /** The permits' answer, which a hook may replace. */
  verdict: Verdict
}

/** What a plugin did to a message. With neither `message` nor `stop` it is only a note for the trace. */
export interface Interception {
  by: string
  what: string
  message?: Message
  stop?: true
}

/** The points where plugins can change what the broker does. Each is unset while unused, and none may throw or reject. */
export class Hooks {
  /** The plugins that are loaded: see `SubscriptionOptions.grantedBy`. */
  readonly grantors = new Set<string>()
  /** `builtIn` asks the config's principals. */
  authenticate: ((credentials: Credentials, builtIn: () => Login | Promise<Login>) => Promise<Login>) | undefined
  /** Overrules the permits for a publish or a will, if it returns a verdict. */
  authorizePublish:
    | ((session: Pick<Session, 'clientId' | 'identity' | 'permits'>, message: Message) => Verdict | undefined)
    | undefined
  /** Returns what plugins did, in order. The last `message` is routed, unless a plugin stopped it. */
  publish: ((message: Message) => Interception[] | undefined) | undefined
  /** Changes the requests in place. One that is `trusted` is exempt from permits at delivery. */
  subscribe: ((session: Session, requests: SubscribeRequest[]) => Promise<void>) | undefined
  /** Returns one entry for each filter. An undefined entry is not unsubscribed. */
  unsubscribe: ((session: Session, filters: string[]) => Promise<(string | undefined)[]>) | undefined
}
