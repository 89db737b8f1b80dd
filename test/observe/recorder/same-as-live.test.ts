import fc from 'fast-check'
import { expect, test } from 'vitest'
import { eventually, startHub } from '../../support/hub.js'
import { connect as connectRaw } from '../../support/raw-client.js'
import { route } from '../trace/support.js'
import { liveLines, ofType, recorded, total } from './support.js'

const RUNS = {
  endOnFailure: true,
  numRuns: Number(process.env.MODEL_RUNS ?? 12),
  seed: Number(process.env.MODEL_SEED ?? 1),
}
const permissions = [
  { action: 'pub', permit: ['a/1', 'a/#', 'b/#', 'c/#', 'nobody'], deny: ['a/denied'] },
  { action: 'sub', permit: ['#'], deny: ['b/secret'] },
]
const SETTINGS = {
  principals: ['even', 'odd'].map((username) => ({ username, password: 's3cret', permissions })),
  subscriptions: [route('c/+', 'a/{1}'), route('c/1', 'b/copy', { qos: 1 }), route('b/copy', 'd')],
  // So that the recording has several segments.
  recorder: { max: '1MiB' },
}
const QUESTIONS = [
  {},
  { problems: true },
  { client: 'c0' },
  { user: 'odd' },
  { client: 'c1', problems: true },
  { filters: ['a/1'] },
  { filters: ['c/#'] },
  { filters: ['b/+', 'nobody'], client: 'c2' },
]

const rarely = (arbitrary, usual = undefined) =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 4 }, { arbitrary, weight: 1 })
const who = fc.nat(3)
const filter = fc.constantFrom('a/#', 'a/#', 'a/1', 'b/#', '#', 'b/secret', '$share/g/a/#')
const message = fc.record({
  topic: rarely(fc.constantFrom('a/2', 'a/denied', 'b/1', 'b/secret', 'c/1', 'c/2', 'nobody'), 'a/1'),
  payload: fc.oneof(fc.string({ unit: 'grapheme' }), fc.uint8Array(), fc.constant('x'.repeat(4096))),
  retain: rarely(rarely(fc.constant(true), false), false),
  properties: rarely(fc.constantFrom({ messageExpiryInterval: 60 }, { correlationData: Buffer.from([0, 255]) })),
})
const messages = fc.array(message, { minLength: 1, maxLength: 12, size: 'max' })
const action = (kind, weight, fields = {}) => ({
  weight,
  arbitrary: fc.record({ kind: fc.constant(kind), who, ...fields }),
})
const step = fc.oneof(
  action('publish', 8, { qos: fc.nat(2), messages }),
  action('subscribe', 4, { filter, qos: fc.nat(2), nl: rarely(fc.constant(true), false) }),
  action('acknowledge', 5, { reasonCode: rarely(fc.constant(0x80), 0) }),
  action('unsubscribe', 1, { filter }),
  action('fall', 2),
  action('wait', 1),
)
const client = fc.record({
  version: fc.constantFrom(4, 5, 5),
  kept: fc.boolean(),
  receiveMaximum: fc.constantFrom(100, 3),
  maximumPacketSize: rarely(fc.constant(1000), 100_000),
})
const steps = fc.array(step, { minLength: 10, maxLength: 40, size: 'max' })
const clients = fc.array(client, { minLength: 4, maxLength: 4 })

function connect(running, index, { version, kept, ...limits }) {
  return connectRaw(running.port, {
    clientId: `c${index}`,
    username: index % 2 ? 'odd' : 'even',
    password: 's3cret',
    version,
    clean: !kept,
    will: { topic: 'a/will', payload: 'gone', qos: 1 },
    properties: version === 5 ? { ...limits, sessionExpiryInterval: kept ? 100_000 : 0 } : undefined,
  })
}

/** Each step ends before the next begins, so that the same steps always give the same events. */
async function play(running, settings, script) {
  const peers = new Map()
  for (const { kind, who, filter, qos, nl, messages, reasonCode } of script) {
    if (!peers.has(who)) peers.set(who, await connect(running, who, settings[who]))
    const peer = peers.get(who)
    if (kind === 'subscribe') await peer.subscribe(filter, qos, { nl: nl && !filter.startsWith('$') })
    if (kind === 'unsubscribe') await peer.unsubscribe(filter)
    if (kind === 'wait') await running.skip(100_000)
    if (kind === 'publish')
      peer.send(
        ...messages.map(({ topic, payload, ...rest }) => peer.message(topic, Buffer.from(payload), { qos, ...rest })),
      )
    if (kind === 'acknowledge') {
      const unanswered = peer.packets
        .splice(0)
        .filter(({ cmd, qos }) => (cmd === 'publish' && qos > 0) || cmd === 'pubrel')
      const answer = ({ cmd, qos, messageId }) =>
        cmd === 'pubrel'
          ? { cmd: 'pubcomp', messageId }
          : { cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode }
      peer.send(...unanswered.map(answer))
    }
    if (kind === 'fall') {
      peer.socket.destroy()
      peers.delete(who)
      await eventually(() => expect(running.broker.sessions.get(`c${who}`)?.connection).toBeUndefined())
    } else await peer.ping()
    for (const each of peers.values()) await each.ping()
  }
}

const OWN_LINES = ['broker-started', 'broker-stopped', 'gap']
const asLive = (lines) => lines.filter(({ type }) => !OWN_LINES.includes(type)).map(({ past, ...line }) => line)

test('the recording answers as the live trace did, across a restart', async () => {
  const seen = new Set()
  const property = fc.asyncProperty(clients, steps, steps, async (settings, before, after) => {
    const first = await startHub(SETTINGS)
    const liveBefore = QUESTIONS.map((question) => liveLines(first, question))
    await play(first, settings, before)
    await first.hub.stop()
    const stoppedAt = first.clock.wall()
    const second = await first.restart(SETTINGS, 5000)
    const liveAfter = QUESTIONS.map((question) => liveLines(second, question))
    await play(second, settings, after)
    for (const [index, question] of QUESTIONS.entries()) {
      expect(asLive(await recorded(second, { ...question, until: stoppedAt }))).toEqual(liveBefore[index])
      expect(asLive(await recorded(second, { ...question, since: stoppedAt + 1 }))).toEqual(liveAfter[index])
    }
    const all = await recorded(second)
    expect(asLive(all)).toEqual([...liveBefore[0], ...liveAfter[0]])
    expect(ofType(all, 'gap').map(({ reason }) => reason)).toEqual(['down'])
    for (const { type, outcome, code } of all) seen.add(`${type} ${outcome}`).add(code)
    await second.hub.stop()
  })
  await fc.assert(property, RUNS)
  expect([...seen]).toEqual(
    expect.arrayContaining(['delivery sent', 'delivery acknowledged', 'message denied', 'rejected', 'will undefined']),
  )
}, 600_000)

test('a publish batch is recorded as its messages would be one by one', async () => {
  const VARYING = ['time', 'address', 'ms', 'connectedMs', 'lagMs', 'fellWith', 'lastSent']
  const record = async (settings, script, batched) => {
    const running = await startHub(SETTINGS)
    // A live trace gives each message a plan of its own.
    if (!batched) liveLines(running)
    const firstId = running.broker.ids.last
    await play(running, settings, script)
    const lines = await recorded(running)
    await running.hub.stop()
    const plain = (key, value) =>
      VARYING.includes(key) ? undefined : key === 'id' || key === 'parent' ? value.split(':')[1] - firstId : value
    return JSON.parse(JSON.stringify(lines, plain))
  }
  const property = fc.asyncProperty(clients, steps, async (settings, script) => {
    expect(await record(settings, script, true)).toEqual(await record(settings, script, false))
  })
  await fc.assert(property, RUNS)
}, 600_000)

test('whatever is missing is declared', async () => {
  const property = fc.asyncProperty(clients, steps, fc.nat(60), async (settings, script, allowed) => {
    const running = await startHub({ ...SETTINGS, recorder: { exclude: ['b/#'] } })
    const live = liveLines(running)
    // Uses up all but the last of the budgets.
    const { messages, laterDeliveries } = running.hub.recorder.recorder
    for (const budget of [messages, laterDeliveries])
      Object.assign(budget, { records: allowed / 8, recordBudget: { perSecond: 0, burst: allowed / 8 } })
    await play(running, settings, script)
    const lines = await recorded(running)
    const gaps = ofType(lines, 'gap')
    const kept = new Set(asLive(lines).map((line) => `${line.type} ${line.id} ${line.clientId} ${line.outcome}`))
    const isRoot = ({ type, parent }) => type === 'message' && parent === undefined
    const missing = live.filter((line) => !kept.has(`${line.type} ${line.id} ${line.clientId} ${line.outcome}`))
    expect(live).toEqual(expect.arrayContaining(ofType(asLive(lines), 'message')))
    expect(total(gaps)).toBe(missing.filter(isRoot).length)
    // An acknowledgement goes with the line that it answers.
    for (const { time, from, outcome, type, code } of missing) {
      if (outcome === 'acknowledged' || code === 'rejected') continue
      const covering = gaps.filter((gap) => gap.time <= time && time <= gap.until)
      const names = covering.map(({ reason, clientId }) =>
        reason === 'excluded' || type !== 'message' ? from?.clientId : clientId,
      )
      expect(names).toContain(from?.clientId)
    }
    await running.hub.stop()
  })
  await fc.assert(property, RUNS)
}, 600_000)
