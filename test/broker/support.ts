import { Origin } from '../../src/broker/model/origin.js'
import { connect, persistent } from '../support/raw-client.js'

export const KIB = 1024
export const MIB = 1024 * KIB
export const HOUR = 3_600_000

/** Numbered payloads of one size. */
export const padded = (count, size, from = 0) =>
  Array.from({ length: count }, (_, index) => `${from + index} `.padEnd(size, '.'))

export const numbersOf = (messages) => messages.map(({ text }) => `${Number.parseInt(text, 10)}`)
export const codesOf = (acks) => acks.map(({ reasonCode }) => reasonCode)

/** Leaves an offline session that is subscribed to the filter. */
export async function park(port, clientId, filter, options = {}) {
  const client = await connect(port, persistent(clientId, options))
  await client.subscribe(filter, 2)
  await client.disconnect()
}

export function retainAll(broker, topics, payload) {
  const origin = new Origin('api', 'test')
  return Promise.all(topics.map((topic) => broker.publish({ topic, payload, qos: 1, retain: true }, origin)))
}
