import { encodeSparkplug } from '../../src/payload/sparkplug/encode.js'
import { connectClient } from './hub.js'

export const sparkplug = (payload) => Buffer.from(encodeSparkplug(payload))
export const current = (value) => ({
  name: 'Motor Current',
  alias: 1,
  datatype: 'Int16',
  value,
  properties: { engUnit: 'A' },
})
/** As a node sends it: the alias alone, and the integer without its sign. */
export const byAlias = (value, alias = 1) => Buffer.from([0x12, 6, 0x10, alias, 0x50, ...varint3(value & 0xffff)])
const varint3 = (number) => [(number & 127) | 128, ((number >> 7) & 127) | 128, number >> 14]

/** An edge node of the group Plant. `will` replaces parts of its will, or is null for none. */
export async function edgeNode({ url }, name, { bdSeq = 3, will = {}, clientId = name } = {}) {
  const death = sparkplug({ metrics: [{ name: 'bdSeq', value: bdSeq }] })
  const options = will && { will: { topic: `spBv1.0/Plant/NDEATH/${name}`, payload: death, qos: 1, ...will } }
  const client = await connectClient(url, { clientId, ...options })
  const node = {
    client,
    seq: 0,
    send(type, bytes, more = {}) {
      const topic = `spBv1.0/Plant/${type}/${name}${type[0] === 'D' ? '/Press' : ''}`
      // Protobuf messages merge when they are joined.
      return client.publishAsync(topic, Buffer.concat([bytes, sparkplug({ seq: node.seq++ % 256 })]), {
        qos: 1,
        ...more,
      })
    },
    async birth(metrics = [current(0)]) {
      node.seq = 0
      await node.send('NBIRTH', sparkplug({ metrics: [{ name: 'bdSeq', value: bdSeq }] }))
      await node.send('DBIRTH', sparkplug({ metrics }))
      return node
    },
    data: (value, more = {}) => node.send('DDATA', byAlias(value), more),
  }
  return node
}
