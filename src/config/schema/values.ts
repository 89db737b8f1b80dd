import { resolve } from 'node:path'
import { parseRange } from '../../auth/addresses.js'
import { parseFingerprint, parseSerialNumber } from '../../auth/certificates.js'
import { parsePassword } from '../../auth/password.js'
import { hasPlaceholder } from '../../auth/rule-index.js'
import { nameFault } from '../../mqtt/utf8.js'
import { UserError } from '../../text/user-error.js'
import { filterFault } from '../../topics/filter.js'
import { topicFault } from '../../topics/topic.js'
import { parseEndpoint, parseListener, parseListenUrl, parseOrigin } from '../formats/urls.js'
import { type Scalar, scalar, textOf } from './scalars.js'

/** Text that is kept as written. `check` throws if it is invalid. */
function checked(name: string, check: (text: string) => unknown): Scalar<string, string> {
  return textOf(name, (text) => {
    check(text)
    return text
  })
}

function checkFilter(text: string): void {
  const fault = filterFault(text)
  if (fault) throw new UserError(`the filter ${fault}`, 'A + stands for one whole level, and a last # for the rest.')
  if (/^\$(share|queue|local)\//.test(text)) {
    throw new UserError('$share, $queue and $local are not part of a topic', 'Give only the filter that follows.')
  }
}

function checkTopic(text: string, fix: string): void {
  const fault = text.startsWith('$') ? 'starts with $, which is kept for the broker' : topicFault(text)
  if (fault) throw new UserError(`the topic ${fault}`, fix)
}

export const filter = checked('filter', checkFilter)

export const permitFilter = checked('filter', (text) => {
  checkFilter(text)
  if (text.startsWith('$') && hasPlaceholder(text.split('/')[0])) {
    throw new UserError('a first level that starts with $ cannot hold %c or %u', 'Move it to a later level.')
  }
})

export const target = checked('topic', (text) => checkTopic(text, 'Name a topic. {1} copies what a wildcard matched.'))

/** On another broker a topic may start with $, as in $aws/rules/. */
export const bridgeTopic = checked('topic', (text) => {
  const fault = topicFault(text)
  if (fault) throw new UserError(`the topic ${fault}`, 'Name a topic, with no wildcard.')
})

export const prefix = scalar<string, string>({ name: 'text', json: { type: 'string' } }, (text) => {
  const fault = text !== '' && topicFault(text)
  if (fault) throw new UserError(`the topic ${fault}`, 'Give the start of a topic, such as site1/.')
  return text
})

export const alpn = checked('text', (text) => {
  if (!/^[!-~]{1,255}$/.test(text)) throw new UserError('is not a protocol name', 'Give one such as x-amzn-mqtt-ca.')
})

/** Safe as a folder's name, a topic level and part of a NATS subject. */
export const name = checked('name', (text) => {
  if (/^[\p{L}\p{N}_][\p{L}\p{N}_.@-]{0,63}$/u.test(text)) return
  throw new UserError('is not a usable name', 'Use up to 64 letters, digits and _ - . @, such as edge-1.')
})

export const mqttName = checked('text', (text) => {
  const fault = nameFault(text)
  if (fault) throw new UserError(fault, 'Remove that character.')
})

export const path = textOf('path', (text) => resolve(text))
export const password = textOf('hash', parsePassword)
export const serialNumber = textOf('text', parseSerialNumber)
export const fingerprint = textOf('text', parseFingerprint)
export const addressRange = checked('address range', parseRange)
export const origin = textOf('origin', parseOrigin)
export const listener = textOf('URL', parseListenUrl)
export const apiEndpoint = textOf('URL', (text) => parseEndpoint(text, ['http', 'https']))

export const keySetUrl = checked('URL', (text) => {
  const { protocol, hostname = '' } = URL.canParse(text) ? new URL(text) : {}
  if (protocol === 'https:' || (protocol === 'http:' && /^(localhost|127[\d.]+|\[::1\])$/.test(hostname))) return
  throw new UserError('is not an https URL', 'Whoever can change the keys can log in, so http is only for loopback.')
})

export const natsUrl = checked('URL', (text) => parseEndpoint(text, ['nats', 'tls']))

export const bridgeUrl = checked('URL', (text) => {
  if (parseListener(text).host === '') throw new UserError('names no host', 'Write it as mqtts://HOST:PORT.')
})

const PROTOCOL = { name: '5.0, 3.1.1', json: { enum: ['5.0', 5, '3.1.1'] } }

export const protocol = scalar<'5.0' | '3.1.1' | 5, 4 | 5>(PROTOCOL, (text) => {
  if (text === '5.0' || text === '5') return 5
  if (text === '3.1.1') return 4
  throw new UserError(`"${text}" is not a protocol that a bridge speaks`, 'Use 5.0 or 3.1.1.')
})
