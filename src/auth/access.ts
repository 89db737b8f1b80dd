import type { Topic } from '../topics/topic.js'
import type { LoginRules, PermitRule } from './principals.js'

export interface Verdict {
  allowed: boolean
  /** The permit or deny that decided. Unset if nothing matched, or if the broker has no principals. */
  rule?: PermitRule
  /** If nothing matched: the permit that came closest. */
  nearest?: PermitRule
  /** A sentence, such as "permit plant/# (line 7)" or "no pub permit of sensor matches". */
  why: string
}

/** What one client may do, with `%c` and `%u` bound. The `may…` methods run for each message and allocate nothing. */
export interface Permits {
  mayPublish(topic: Topic): boolean
  mayReceive(topic: Topic): boolean
  explainPublish(topic: Topic): Verdict
  /** If `partly` is set, the filter reaches topics that are denied, so each message must also pass `mayReceive`. */
  judgeFilter(filter: string): Verdict & { partly: boolean }
}

/** What a transport knows about the client's end of a connection. */
export interface Peer {
  address: string
  port: number
  /** The listener's URL. */
  listener: string
  /** Whether the listener is bound to a loopback address, and no proxy has forwarded the client from elsewhere. */
  loopback: boolean
  /** True if the client came through a proxy that gave no address, or is not believed. `address` is then the proxy's. */
  hiddenByProxy?: boolean
  rules?: LoginRules
  /** The Origin header of an untrusted web page: one that is neither local nor listed in `origins`. */
  foreignOrigin?: string
  /** The client's own certificate. Set only if it was verified against `certificate.ca`. */
  certificate?: { commonName?: string; subject?: string; serialNumber: string; fingerprint256: string }
}

export interface Credentials {
  clientId: string
  username?: string
  password?: Buffer
  peer: Peer
}

/** What is known of a client before it has logged in. */
export interface Visitor {
  address: string
  clientId?: string
  username?: string
}

/** Who a client is. It is stored with its session, and its permits are looked up again after a reload or restart. */
export interface Identity {
  /**
   * `open`: accepted on loopback because no principals are configured. `trusted`: a part of the broker, such as a
   * bridge. `token`: the subject of a JWT. A user that `hubctl users` added is a `principal` too.
   */
  kind: 'principal' | 'anonymous' | 'open' | 'trusted' | 'plugin' | 'token'
  username?: string
  /** On the wall clock: when the client is disconnected, to log in again. */
  expiresAt?: number
  /** For a user that `hubctl users` added: which of its passwords was checked. */
  passwordSetAt?: number
  /** Whose rules apply to it, if not those at the top level of the config. */
  realm?: string
  /** The plugin that accepted the login. It granted either the permits of `principal`, or `rules`. */
  plugin?: string
  principal?: string
  rules?: PermitRule[]
  /** Only for a session from another broker whose owner is in doubt: who else may resume it. A login settles it. */
  orElse?: Identity[] | 'anybody'
}

/** Used as the plugin name for the hooks of a program that embeds the broker. */
export const EMBEDDER = '(program)'

export type Login =
  | { identity: Identity }
  /** `why` is for the log; the client sees only the kind of refusal. */
  | { refused: 'bad-credentials' | 'not-authorized' | 'busy' | 'unavailable'; why: string }

/** The access rules of one config. */
export interface Access {
  /**
   * Returns a promise only if it must wait, for a slow hash or for the delay after failed logins. `abandoned` returns true
   * once the client has disconnected.
   */
  login(credentials: Credentials, abandoned: () => boolean): Login | Promise<Login>
  /** Undefined if this config no longer accepts that identity. */
  permitsOf(identity: Identity, clientId: string): Permits | undefined
  /**
   * Why a client that logged in under `previous` must log in again, if it must: its password, certificate or address
   * range changed.
   */
  revoked(identity: Identity, peer: Peer, previous: Access): string | undefined
  /** A user's permits or, with no name, those of a client without credentials. Undefined if there is no such user. */
  permitsOfUser(username: string | undefined, clientId: string): Permits | undefined
  /** Describes the ban on a client, if there is one. `now` is on the wall clock. */
  banOn(visitor: Visitor, now: number): string | undefined
}
