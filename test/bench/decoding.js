// What `trace` costs with decoding, at a steady rate: `npm run build && node test/bench/decoding.js [RATE] [SECONDS]`. Linux only.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { encode } from '../../dist/src/mqtt/control.js'
import { createEncoder } from '../../dist/src/payload/encoder.js'
import { readProtoFile } from '../../dist/src/payload/formats/proto-file.js'

const [rate = 20_000, seconds = 5] = process.argv.slice(2).map(Number)
const folder = mkdtempSync(join(tmpdir(), 'hubctl-bench-'))
const env = { ...process.env, HUBCTL_RUNTIME_DIR: folder, XDG_DATA_HOME: folder }
const hubctl = (...args) =>
  spawn(process.execPath, [join(import.meta.dirname, '../../bin/run.js'), ...args], { env, cwd: folder })
const cpuUs = ({ pid }) => Number(readFileSync(`/proc/${pid}/schedstat`, 'utf8').split(' ')[0]) / 1000

const schema = join(folder, 'reading.proto')
writeFileSync(
  schema,
  'syntax = "proto3"; message R { float temp = 1; float hum = 2; uint32 rpm = 3; bool on = 4; string mode = 5; }',
)
const READING = { temp: 21.3, hum: 40.5, rpm: 1480, on: true, mode: 'automatic' }
const metrics = Object.entries(READING).map(([name, value], alias) => ({ name, alias, value }))
const DATA = { seq: 1, metrics: metrics.map(({ alias, value }) => ({ alias, value })) }
const CASES = [
  ['none', 'json', READING],
  ['cbor', 'cbor', READING],
  ['msgpack', 'msgpack', READING],
  ['protobuf', 'protobuf', READING],
  ['sparkplug', 'sparkplug', DATA],
  ['json', 'json', READING, true],
]
const packet = async (topic, format, value, gzip = false) => {
  const encoder = await createEncoder({
    format,
    gzip,
    schema: format === 'protobuf' ? readProtoFile(schema) : undefined,
  })
  return encode({ cmd: 'publish', topic, payload: encoder(JSON.stringify(value), 'it') }, 4)
}

async function until(stream, pattern) {
  for (let text = ''; ; ) {
    text += (await once(stream, 'data'))[0]
    if (pattern.test(text)) return pattern.exec(text)
  }
}

const broker = hubctl('serve', '--listen', 'tcp://127.0.0.1:0')
const [, port] = await until(broker.stderr, /127\.0\.0\.1:(\d+).*in another terminal/s)
const socket = connect(Number(port), '127.0.0.1').resume()
socket.write(encode({ cmd: 'connect', clientId: 'bench', protocolVersion: 4, keepalive: 0 }, 4))
socket.write(await packet('spBv1.0/g/NBIRTH/n', 'sparkplug', { seq: 0, metrics }))

for (const [decode, format, value, gzip] of CASES) {
  const trace = hubctl(
    'trace',
    '--decode',
    decode,
    '--where',
    'temp > 20',
    ...(decode === 'protobuf' ? ['--schema', schema] : []),
  )
  await until(trace.stderr, /Tracing/)
  let shown = 0
  trace.stdout.on('data', (chunk) => {
    for (let at = chunk.indexOf('automatic'); at >= 0; at = chunk.indexOf('automatic', at + 1)) shown++
  })
  const one = await packet('spBv1.0/g/NDATA/n', format, value, gzip)
  const [before, started, total] = [[trace, broker].map(cpuUs), performance.now(), rate * seconds]
  for (let sent = 0; sent < total; await setTimeout(5)) {
    const due = Math.min(total, Math.floor(((performance.now() - started) * rate) / 1000))
    socket.write(Buffer.alloc((due - sent) * one.length, one))
    sent = due
  }
  for (let last = -1; last < shown; await setTimeout(1000)) last = shown
  const [ofTrace, ofBroker] = [trace, broker].map((child, at) => ((cpuUs(child) - before[at]) / shown).toFixed(1))
  console.log(
    `${decode}${gzip ? ' in gzip' : ''}: about ${shown} of ${total} shown; trace ${ofTrace} µs, broker ${ofBroker} µs each`,
  )
  trace.kill()
}
socket.destroy()
broker.kill()
await once(broker, 'exit')
rmSync(folder, { recursive: true })
