import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it } from 'vitest'
import { collect } from '../../observe/recorder/support.js'
import { route, startTrace } from '../../observe/trace/support.js'
import { apiOf } from '../../support/api.js'
import { hubctl, tempFolder } from '../../support/cli.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { nodeConfig } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { startNodes, subscribeAndLeave, subscribed } from '../support/nodes.js'

const COPYING = { all: { subscriptions: [route('t', 'copy')] } }
const fates = (lines) => lines.map(({ clientId, node, outcome }) => `${clientId}@${node} ${outcome}`)

describe.skipIf(lacks('nats-server'))('across nodes', () => {
  it('trace shows one tree, and then the outcome on each node', async () => {
    const { a, b, c } = await startNodes(['a', 'b', 'c'], COPYING)
    await Promise.all([subscribed(b, 'dash', ['t', 'copy']), subscribed(a, 'near', 't')])
    await subscribeAndLeave(c, 'away', 't')
    const trace = await startTrace(b, { filters: ['t'] })
    expect(trace.lines).toEqual([{ type: 'attached', node: 'b', nodes: ['a', 'b', 'c'] }])
    await (await connectClient(a.url)).publishAsync('t', 'hi', { qos: 1 })
    await trace.until('delivery', 6)
    await connectClient(c.url, { clientId: 'away', clean: false })
    const later = await trace.until('delivery', 8)

    const [, first, copy] = trace.lines
    expect(trace.of('message')).toEqual([first, copy])
    expect(fates(first.deliveries).sort()).toEqual(['away@c queued', 'dash@b sent', 'near@undefined sent'])
    const of = ({ id }, who) => fates(later.filter((line) => line.id === id && line.clientId === who))
    expect(of(first, 'near')).toEqual(['near@a acknowledged'])
    expect(of(first, 'away')).toEqual(['away@c queued', 'away@c sent', 'away@c acknowledged'])
    for (const hop of [first, copy]) expect(of(hop, 'dash')).toEqual(['dash@b sent', 'dash@b acknowledged'])
  })

  it('each message of a burst shows once, before its deliveries, and is replayed once', async () => {
    const { a, b } = await startNodes(['a', 'b'], COPYING)
    const dash = await subscribed(b, 'dash', 'copy')
    const trace = await startTrace(b, { filters: ['t'] })
    const writer = await connectClient(a.url)
    const payloads = Array.from({ length: 500 }, (_, index) => String(index))
    await Promise.all(payloads.map((payload) => writer.publishAsync('t', payload, { qos: 1 })))
    await trace.until('delivery', 1000)
    await trace.end()
    const shown = new Set()
    for (const { type, id } of trace.lines.slice(1)) {
      expect(shown.has(id)).toBe(type === 'delivery')
      shown.add(id)
    }
    const file = join(tempFolder(), 'trace.jsonl')
    writeFileSync(file, trace.lines.map((line) => JSON.stringify(line)).join('\n'))
    expect((await hubctl(['replay', file, '--url', b.url])).code).toBe(0)
    await eventually(() => expect(dash.messages.map(({ payload }) => payload)).toEqual([...payloads, ...payloads]))
  })

  it('trace follows nodes as they come and go, and releases them', async () => {
    const { nats, a } = await startNodes(['a'])
    const trace = await startTrace(a, { filters: ['t'] })
    const b = await startHub(nodeConfig(nats, 'b'))
    await trace.until('node-attached')
    await apiOf(b).call('publish', { topic: 't', payload: 'x' })
    expect(await trace.until('message')).toMatchObject([{ node: 'b' }])
    const again = await b.restart()
    await trace.until('node-lost')
    await trace.until('node-attached', 2)
    await trace.end()
    await eventually(() => expect([a, again].map(({ broker }) => broker.events.routed.heard)).toEqual([false, false]))
  })

  it('trace reports a problem, and a past message, once', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await subscribeAndLeave(b, 'away', 't')
    const problems = await startTrace(a, { problems: true })
    await apiOf(a).call('publish', { topic: 't', payload: 'x' })
    await problems.until('delivery')
    expect(problems.lines.slice(1)).toMatchObject([{ clientId: 'away', node: 'b', code: 'offline' }])
    expect((await startTrace(a, { since: 60_000 })).of('message')).toMatchObject([{ topic: 't', payload: 'x' }])
  })

  it('the past is that of every node, in order and as it was live, and names a node that has gone', async () => {
    const { a, b, c } = await startNodes(['a', 'b', 'c'], COPYING)
    await Promise.all([subscribed(b, 'dash', ['t', 'copy']), subscribed(a, 'near', 't')])
    const live = await startTrace(c, { filters: ['t'] })
    for (const { url } of [a, b, c]) {
      const client = await connectClient(url)
      await Promise.all(Array.from({ length: 200 }, (_, index) => client.publishAsync('t', `${index}`, { qos: 1 })))
    }
    const acks = () => live.of('delivery').filter(({ outcome }) => outcome === 'acknowledged')
    await eventually(() => expect(acks()).toHaveLength(1800))
    const ask = (node) => collect(apiOf(node).batches('trace', { filters: ['t'], until: 0 }))
    const past = await ask(b)
    const order = (one, other) =>
      `${one.id} ${one.type} ${one.clientId} ${one.outcome}`.localeCompare(
        `${other.id} ${other.type} ${other.clientId} ${other.outcome}`,
      )
    const events = (lines) => lines.filter(({ id }) => id).map(({ past, ...line }) => line)
    expect(events(past).sort(order)).toEqual(events(live.lines).sort(order))
    const times = past.filter(({ type }) => type === 'message').map(({ time }) => time)
    expect(times).toEqual(times.toSorted())
    const shown = new Set()
    for (const { type, id } of events(past)) expect(type === 'message' ? shown.add(id) : shown).toContain(id)

    await eventually(() => expect(b.hub.recorder.peers.gaps({ since: 0, until: Date.now() }, [])).toHaveLength(3))
    await a.hub.stop()
    const again = await b.restart()
    await eventually(async () => {
      const gone = (await ask(again)).filter(({ reason }) => reason === 'node-gone')
      expect(gone).toMatchObject([{ type: 'gap', node: 'a' }])
    })
  })

  it('route-test and trie know who is online on another node', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await subscribeAndLeave(b, 'away', 't')
    await subscribed(b, 'dash', 't')
    const api = apiOf(a)
    const tested = async (qos) => fates((await api.call('route-test', { topic: 't', qos })).hops[0].deliveries).sort()
    expect(await tested(0)).toEqual(['away@b dropped', 'dash@b sent'])
    expect(await tested(1)).toEqual(['away@b queued', 'dash@b sent'])
    expect((await hubctl(['trie', '--node', 'a'])).stdout).toBe('t  away (q1, on b, offline)  dash (q1, on b)\n')
    expect(await api.call('doctor', {})).toEqual([])
  })
})
