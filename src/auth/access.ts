import type { PermitRule } from '../config/config.js'
import type { Topic } from '../topics/topic.js'

export interface Verdict {
  allowed: boolean
  /** The permit or deny that decided. None if nothing matched, or if the broker has no principals. */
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
  /** `partly`: the filter overlaps a deny, so each message must pass `mayReceive`. */
  judgeFilter(filter: string): Verdict & { partly: boolean }
}

/** What a transport knows about the other end. */
export interface Peer {
  address: string
  port: number
  /** The listener's URL. */
  listener: string
  /** Whether the listener is bound to a loopback address. */
  loopback: boolean
  /** The Origin of a web page that is neither ours nor listed in `origins`. */
  foreignOrigin?: string
  /** The client's own certificate, only if `certificate.ca` vouches for it. */
  certificate?: { commonName?: string; serialNumber: string; fingerprint256: string }
}

export interface Credentials {
  clientId: string
  username?: string
  password?: Buffer
  peer: Peer
}

/** Who a client is. It is stored with its session, and its permits are looked up again after a reload or restart. */
export interface Identity {
  /** `open`: let in on loopback because no principals are configured. `trusted`: a part of the broker, such as a bridge. */
  kind: 'principal' | 'anonymous' | 'open' | 'trusted' | 'plugin'
  username?: string
  /** The plugin that let it in, and what that allowed it: a principal's permits, or else these rules. */
  plugin?: string
  principal?: string
  rules?: PermitRule[]
}

/** Stands for a plugin's name where the hooks are those of a program that embeds the broker. */
export const EMBEDDER = '(program)'

export type Login =
  | { identity: Identity }
  /** `why` is for the log; the client sees only the kind of refusal. */
  | { refused: 'bad-credentials' | 'not-authorized' | 'busy' | 'unavailable'; why: string }

/** The access rules of one config. */
export interface Access {
  /** Returns a promise only where it has to wait: for a slow hash, or to slow a guesser. `gone` says the client left. */
  login(credentials: Credentials, gone: () => boolean): Login | Promise<Login>
  /** Nothing, if this config no longer lets that identity in. */
  permitsOf(identity: Identity, clientId: string): Permits | undefined
  /** Why a client that logged in under `previous` must log in again: its password, certificate or address range changed. */
  revoked(identity: Identity, peer: Peer, previous: Access): string | undefined
}
