import { describePayload } from '../../../src/observe/trace/content.js'
import { sparkplug } from '../../support/sparkplug.js'

// A day of a home and a small factory, as the lines of a trace. Everything in it is healthy, but for the named faults.

export const START = Date.parse('2026-03-02T00:00:00Z')
export const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000]
export const END = START + 24 * HOUR
export const hours = (count) => START + Math.round(count * HOUR)
/** The recorder thinned the factory's node then, and later the broker was down. */
const THINNED = [hours(13), hours(13.2)]
const DOWN = [hours(18), hours(18.25)]

export function simulatedDay(seed, ...planted) {
  let state = seed * 7919 + 1
  const random = () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0
    return state / 2 ** 32
  }
  const has = (fault) => planted.includes(fault)
  const lines = []
  const add = (at, line) => lines.push({ ...line, time: new Date(Math.round(at)).toISOString(), node: 'hub' })
  const isDown = (at) => at >= DOWN[0] && at < DOWN[1]
  let ports = 40_000

  /** A client that connects when it first publishes, and again after the broker's restart. */
  function client(clientId, onConnect = undefined) {
    let from = null
    let connectedAt = 0
    const self = {
      publish(at, topic, value, more = {}) {
        if (isDown(at)) return
        if (from && connectedAt < DOWN[0] && at >= DOWN[1]) self.leave(DOWN[0], 'shutdown')
        if (!from) {
          from = { kind: 'client', clientId, address: `10.0.0.9:${ports++}` }
          connectedAt = at
          add(at, { type: 'connected', ...from, mqtt: '5.0', keepalive: 60, expiry: 0, cleanStart: true })
          onConnect?.(at)
        }
        const given = typeof value === 'function' ? value() : value
        const bytes = Buffer.from(Buffer.isBuffer(given) || typeof given === 'string' ? given : JSON.stringify(given))
        if (clientId === 'line1' && at >= THINNED[0] && at <= THINNED[1] && random() < 0.8) return
        const fate = { qos: 0, retain: false, outcome: 'routed', deliveries: [] }
        const sender = { ...from, kind: more.will ? 'will' : 'client' }
        add(at, {
          type: 'message',
          id: `hub:${lines.length}`,
          topic,
          ...fate,
          from: sender,
          ...describePayload(bytes, bytes.length),
          ...more,
        })
      },
      leave(at, code = 'disconnect') {
        if (from)
          add(at, { type: 'disconnected', ...from, code, reason: code, connectedMs: at - connectedAt, waiting: 0 })
        from = null
      },
    }
    return self
  }
  const every = (period, from, to, act) => {
    for (let at = from + random() * period; at < to; at += period * (0.97 + 0.06 * random())) act(at)
  }
  const atRandom = (mean, act) => {
    const wait = () => -mean * Math.log(1 - random())
    for (let at = START + wait(); at < END; at += wait()) act(at)
  }
  const wave = (at, middle, swing) =>
    Math.round(10 * (middle + swing * Math.sin((at - START) / (3.8 * HOUR)) + random() * 0.4)) / 10

  const boiler = client('boiler')
  every(10 * SECOND, START, has('dead-sensor') ? hours(15.2) : END, (at) => {
    const temp = wave(at, 60, 8)
    const power = has('renamed-field') && at > hours(11) ? { watts: 900 } : { power: 900 }
    const optional = random() < 0.1 ? { rssi: -60 } : {}
    boiler.publish(at, 'home/boiler', {
      temp: has('text-for-number') && at > hours(9.24) ? `${temp} C` : temp,
      ...power,
      ...optional,
    })
  })
  if (has('dead-sensor')) boiler.leave(hours(15.23), 'connection-lost')

  // One gateway carries sensors of every temper.
  const gateway = client('zigbee')
  const ofGateway = []
  const queue = (at, topic, value) => ofGateway.push([at, `zigbee/${topic}`, value])
  for (let room = 0; room < 6; room++) {
    const until = room === 0 && has('dead-behind-gateway') ? hours(20) : END
    every(
      MINUTE,
      START,
      until,
      (at) => random() < 0.03 || queue(at, `room${room}/temp`, String(wave(at, 20 + room, 2))),
    )
    atRandom((5 + 20 * room) * MINUTE, (at) =>
      queue(at, `door${room}`, { open: random() < 0.5, battery: random() < 0.3 ? 90 : null }),
    )
  }
  every(30 * MINUTE, START, END, (at) => queue(at, 'meter', { kwh: (at - START) / HOUR }))
  // Motion repeats steadily while somebody is there, and the washer while it runs.
  for (const start of [7, 12.5, 19])
    every(30 * SECOND, hours(start), hours(start + 0.5 + random()), (at) => queue(at, 'motion', 'ON'))
  every(10 * SECOND, hours(10), hours(12), (at) => queue(at, 'washer', { watts: 2000 * random() }))
  // These fields depend on a state, and this value is text now and then.
  every(MINUTE, START, END, (at) => queue(at, 'fan', at < hours(16) ? { mode: 'run', rpm: 900 } : { mode: 'idle' }))
  every(MINUTE, START, END, (at) =>
    queue(at, 'alarm', at > hours(21) || (at > hours(5) && at < hours(6)) ? { n: 1, code: 7 } : { n: 1 }),
  )
  every(MINUTE, START, END, (at) => queue(at, 'rain', random() < 0.1 || at > hours(23.9) ? 'unavailable' : '0.2'))
  for (const [at, topic, value] of ofGateway.sort(([one], [other]) => one - other)) gateway.publish(at, topic, value)

  const sleeper = client('garden')
  every(10 * MINUTE, START, END, (at) => {
    sleeper.publish(at, 'home/garden', { soil: wave(at, 40, 5) })
    sleeper.leave(at + 100)
  })

  const meter = client('meter')
  const cbor = { properties: { contentType: 'application/cbor' } }
  every(5 * SECOND, START, END, (at) => {
    const bytes =
      has('undecodable') && at > hours(22) ? [0xff, 0xff] : [0xa1, 0x61, 0x76, 0x18, 225 + Math.floor(10 * random())]
    meter.publish(at, 'plant/meter', Buffer.from(bytes), cbor)
  })

  let [seq, bdSeq] = [0, 0]
  const send = (at, type, metrics) => {
    const topic = `spBv1.0/Plant/${type}/Line1${type[0] === 'D' ? '/Press' : ''}`
    node.publish(at, topic, () => sparkplug({ seq: seq++ % 256, metrics }))
  }
  const births = (at) => {
    seq = 0
    send(at, 'NBIRTH', [{ name: 'bdSeq', value: bdSeq }])
    send(at, 'DBIRTH', [{ name: 'Motor Current', alias: 1, datatype: 'Int16', value: 0 }])
  }
  const node = client('line1', (at) => {
    bdSeq++
    if (!has('no-birth') || at < DOWN[1]) births(at)
  })
  const host = client('scada')
  const rebirth = sparkplug({ metrics: [{ name: 'Node Control/Rebirth', value: true }] })
  const plans = [
    [2, (at) => [host.publish(at, 'spBv1.0/Plant/NCMD/Line1', rebirth), births(at)]],
    [4, () => has('lost-message') && seq++],
    [6, (at) => has('unknown-alias') && send(at, 'DDATA', [{ alias: 99, value: 1 }])],
    [
      8,
      (at) => {
        const metrics = [{ name: 'bdSeq', value: has('wrong-will') ? 77 : bdSeq }]
        node.publish(at, 'spBv1.0/Plant/NDEATH/Line1', sparkplug({ metrics }), { will: true })
        node.leave(at, 'connection-lost')
      },
    ],
    ...Array.from({ length: has('rebirth-storm') ? 12 : 2 }, (_, index) => [10 + index / 360, births]),
    [12, (at) => has('retained-command') && host.publish(at, 'spBv1.0/Plant/NCMD/Line1', rebirth, { retain: true })],
  ]
  every(5 * SECOND, START, END, (at) => {
    if (plans.length > 0 && at > hours(plans[0][0])) return plans.shift()[1](at)
    // It reports by exception, and the press stands still in the evening.
    if (at < hours(22)) send(at, 'DDATA', [{ alias: 1, datatype: 'Int16', value: Math.round(wave(at, 0, 30)) }])
  })

  const gap = ([from, to], more) => add(from, { type: 'gap', until: new Date(to).toISOString(), ...more })
  gap(THINNED, { reason: 'thinned', clientId: 'line1', count: 115 })
  gap(DOWN, { reason: 'down' })
  return lines.sort((one, other) => (one.time < other.time ? -1 : Number(one.time > other.time)))
}
