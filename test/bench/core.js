// The broker's own CPU time for each delivery, with clients that are wires in memory: `npm run build && node test/bench/core.js`.
// It covers what `hubctl bench` cannot ask for. The load is 50 pairs at QoS 0, 40 messages a read, 64 bytes each.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import mqttPacket from 'mqtt-packet'
import { createAccess } from '../../dist/src/auth/rules.js'
import { Broker } from '../../dist/src/broker/broker.js'
import { countPackets } from '../../dist/src/broker/model/counters.js'
import { configFrom } from '../../dist/src/config/load.js'
import { PUBLISH } from '../../dist/src/mqtt/packet.js'

const PAIRS = 50
const BATCH = 40
const TOPICS = 10
const PROPERTIES = { contentType: 'application/json', messageExpiryInterval: 60, userProperties: { site: 'north' } }

const ROUTE = { source: { topic: 'raw/+/#' }, target: { topic: 'plant/{1}/{2}' } }

const CASES = {
  Plain: {},
  '5.0 to 3.1.1': { subscriberVersion: 4 },
  'Three properties': { properties: PROPERTIES },
  'Subscription identifiers': { identifier: 7 },
  'Topic aliases both ways': { aliases: true },
  'Through a route with two captures': { routed: true },
  'Shared groups of 4': { members: 4 },
  'Retained, replacing the last': { retain: true },
  '90,000 other filters': { filters: 90_000 },
  'A subscribe and an unsubscribe for each 2,000 messages': { churn: true },
}

function measure({
  subscriberVersion = 5,
  properties,
  identifier,
  aliases,
  members,
  retain,
  routed,
  filters = 0,
  churn,
}) {
  const deferred = []
  const clock = {
    monotonic: () => performance.now(),
    wall: Date.now,
    defer: (task) => deferred.push(task),
    after: setTimeout,
  }
  const config = configFrom({ subscriptions: routed ? [ROUTE] : [] })
  const broker = new Broker(config, createAccess(config), { commit: async () => {} }, clock)
  const endTurn = () => {
    while (deferred.length > 0) deferred.shift()()
  }
  const encode = (packet, protocolVersion = 5) => mqttPacket.generate(packet, { protocolVersion })

  function client(protocolVersion = 5) {
    const peer = { address: '127.0.0.1', port: 1, listener: 'memory', loopback: true }
    const connection = broker.accept({ peer, buffered: 0, write() {}, close: () => assert.fail(connection.ending.why) })
    const read = (bytes) => connection.received(bytes, bytes.length)
    const send = (packet) => read(encode({ messageId: 1, ...packet }, protocolVersion))
    send({ cmd: 'connect', protocolVersion, clientId: '', properties: { topicAliasMaximum: aliases ? TOPICS : 0 } })
    const subscribe = (topic) =>
      send({
        cmd: 'subscribe',
        subscriptions: [{ topic, qos: 0 }],
        properties: identifier && { subscriptionIdentifier: identifier },
      })
    return { read, send, subscribe }
  }

  const other = client()
  for (let index = 0; index < filters; index++) other.subscribe(`plant/+/sensor${index}/alarm`)
  const publishers = Array.from({ length: PAIRS }, (_, line) => {
    for (let member = 0; member < (members ?? 1); member++) {
      client(subscriberVersion).subscribe(`${members ? '$share/group/' : ''}plant/line${line}/+/value`)
    }
    const packets = Array.from({ length: BATCH }, (_, index) => {
      const topic =
        aliases && index >= TOPICS ? '' : `${routed ? 'raw' : 'plant'}/line${line}/sensor${index % TOPICS}/value`
      const alias = aliases && { topicAlias: 1 + (index % TOPICS) }
      return encode({ cmd: 'publish', topic, payload: Buffer.alloc(64), retain, properties: alias || properties })
    })
    return { ...client(), batch: Buffer.concat(packets) }
  })

  const rounds = Array.from({ length: 12 }, () => {
    const before = countPackets(broker.counters.sent, PUBLISH)
    const started = process.cpuUsage()
    for (let turn = 0; turn < 100; turn++) {
      for (const { read, batch } of publishers) read(batch)
      if (churn) other.subscribe(`command/${turn}`)
      if (churn) other.send({ cmd: 'unsubscribe', unsubscriptions: [`command/${turn}`] })
      endTurn()
    }
    const { user, system } = process.cpuUsage(started)
    assert.equal(countPackets(broker.counters.sent, PUBLISH) - before, 100 * PAIRS * BATCH)
    return (user + system) / (100 * PAIRS * BATCH)
  })
  return rounds.sort((one, next) => one - next)[rounds.length / 2]
}

// Each in a process of its own, so that none runs code that V8 compiled for another.
const [name] = process.argv.slice(2)
if (name !== undefined) console.log(`| ${name} | ${measure(CASES[name]).toFixed(2)} µs |`)
else
  for (const each of Object.keys(CASES))
    execFileSync(process.execPath, [import.meta.filename, each], { stdio: 'inherit' })
