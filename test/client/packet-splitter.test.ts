import fc from 'fast-check'
import mqttPacket from 'mqtt-packet'
import { expect, it } from 'vitest'
import { localUrlOf } from '../../src/client/local-url.js'
import { PacketSplitter } from '../../src/client/packet-splitter.js'
import { ProtocolFault } from '../../src/mqtt/reasons.js'

const SEEDED = { seed: 1, numRuns: 300 }

function cut(bytes, sizes) {
  const packets = []
  const input = new PacketSplitter((frame) => packets.push(Buffer.from(frame.bytes.subarray(frame.start, frame.end))))
  for (let at = 0, turn = 0; at < bytes.length; turn++) {
    const chunk = Buffer.from(bytes.subarray(at, at + sizes[turn % sizes.length]))
    input.add(chunk)
    at += chunk.length
    chunk.fill(0)
  }
  return packets
}

const sizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 999 })), { minLength: 1 })

it('finds the same packets however the stream is cut, in buffers that are then reused', () => {
  const packet = fc
    .nat(400)
    .map((size) => mqttPacket.generate({ cmd: 'publish', topic: 't', payload: 'x'.repeat(size) }))
  const check = (packets, cuts) => void expect(cut(Buffer.concat(packets), cuts)).toEqual(packets)
  fc.assert(fc.property(fc.array(packet), sizes, check), SEEDED)
})

it('turns any bytes into packets of those bytes, or throws a protocol fault', () => {
  const check = (noise, cuts) => {
    const bytes = Buffer.from(noise)
    try {
      const found = Buffer.concat(cut(bytes, cuts))
      return found.equals(bytes.subarray(0, found.length))
    } catch (error) {
      return error instanceof ProtocolFault
    }
  }
  fc.assert(fc.property(fc.uint8Array({ maxLength: 600, size: 'max' }), sizes, check), SEEDED)
})

it('picks the simplest listener of a local broker', () => {
  expect(localUrlOf(['wss://127.0.0.1:1', 'tcp://0.0.0.0:2', 'ws://127.0.0.1:3'])).toBe('tcp://localhost:2')
  expect(localUrlOf(['tcp://[::]:1', 'tcp://127.0.0.1:2'])).toBe('tcp://127.0.0.1:2')
  expect(localUrlOf([])).toBeUndefined()
})
