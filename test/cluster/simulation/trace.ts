import mqttPacket from 'mqtt-packet'

/** One line of a schedule's trace. A part that is a buffer is MQTT. */
export const traceLine = (now, parts) => `${now.toFixed(2)} ${parts.map(describe).join(' ')}`

function describe(part) {
  if (part instanceof Error) return part.message
  if (Buffer.isBuffer(part)) return packetsIn(part).join(', ')
  if (typeof part === 'string') return part
  return JSON.stringify(part, (_key, value) => (value?.type === 'Buffer' ? printable(value.data) : value))
}

const printable = (bytes) =>
  Buffer.from(bytes)
    .toString('latin1')
    .replace(/[^ -~]+/g, '.')
    .replaceAll('"', '')

function packetsIn(bytes) {
  const packets = []
  const parser = mqttPacket.parser({ protocolVersion: 5 })
  parser.on('packet', ({ cmd, messageId, reasonCode, sessionPresent, topic, payload, retain }) => {
    const fields = [cmd, messageId, reasonCode && `code ${reasonCode}`, sessionPresent && 'resumed', topic, payload]
    packets.push([...fields, retain && 'retain'].filter(Boolean).join(' '))
  })
  parser.parse(bytes)
  return packets
}
