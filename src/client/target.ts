import { unescape as decodePercents } from 'node:querystring'
import type { BridgeConfig, ListenerConfig } from '../config/config.js'
import { parseListener, withoutQuery } from '../config/formats/urls.js'
import type { Version } from '../mqtt/packet.js'
import { messageOf, UserError } from '../text/user-error.js'

export const DEFAULT_URL = 'mqtt://127.0.0.1:1883'

export interface TargetOptions {
  version: Version
  username?: string
  password?: string
  /** Paths of PEM files. */
  certificate?: BridgeConfig['certificate']
  /** The protocol name to offer in the TLS handshake. */
  alpn?: string
  /** A larger WebSocket message ends the connection, since all of it would be held in memory. */
  maxMessageBytes?: number
}

/** A broker, and how to log in there. `url` holds no credentials. */
export interface Target extends ListenerConfig, TargetOptions {
  /** The URL without its query, which may hold a token. */
  shown: string
}

const CREDENTIALS = /^(\s*\w+:\/\/)([^:?]*)(?::([^?]*))?@/

/** Credentials in the URL override those of `login`. */
export function targetOf(text: string, login: TargetOptions): Target {
  const [, , username, password] = (CREDENTIALS.exec(text) ?? []).map((part) => part && decodePercents(part))
  const endpoint = parseUrl(text.replace(CREDENTIALS, '$1'))
  return {
    ...login,
    ...endpoint,
    shown: withoutQuery(endpoint.url),
    username: username ?? login.username,
    password: password ?? login.password,
  }
}

function parseUrl(url: string): ListenerConfig {
  try {
    const endpoint = parseListener(url)
    if (endpoint.host === '') throw new UserError('names no host', 'Write it as mqtt://HOST:PORT.')
    return endpoint
  } catch (error) {
    throw new UserError(`The broker's address: ${messageOf(error)}`, (error as UserError).fix)
  }
}
