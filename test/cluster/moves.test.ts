import { describe, expect, onTestFailed, onTestFinished, test, vi } from 'vitest'
import { Claims } from '../../src/cluster/handover/claims.js'
import { eventually, startHub } from '../support/hub.js'
import { nodeConfig } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { connect, connectPacket, numbers, open, persistent, texts } from '../support/raw-client.js'
import { startCable, startNodes } from './support/nodes.js'

const memberOf = ({ hub }) => hub.cluster.incarnation.member

/** For each step of a move, a method that is called at that step. */
const STEPS = {
  'before the copy': (source) => [memberOf(source).handoverSource, 'page'],
  'before the claim': (_source, target) => [memberOf(target).claims, 'write'],
  'after the claim': (_source, target) => [memberOf(target).claims, 'resume'],
}
const CASES = Object.keys(STEPS).flatMap((step) => ['source', 'target', 'source and target'].map((who) => [who, step]))

describe.skipIf(lacks('nats-server'))('a session that is moving keeps one owner and all its messages', () => {
  test('when a deposed leader of NATS answers with a claim from before the move', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    await (await connect(a.port, persistent('device'))).disconnect()
    const past = await memberOf(a).claims.read('device')
    await (await connect(b.port, persistent('device'))).disconnect()
    await eventually(() => expect(a.broker.sessions.size).toBe(0))
    const stale = vi.spyOn(Claims.prototype, 'read').mockResolvedValueOnce(past)
    onTestFinished(() => stale.mockRestore())
    await b.hub.stop()
    await eventually(() => expect(a.hub.cluster.membership.entries.size).toBe(1))
    expect((await connect(a.port, persistent('device'))).connack.sessionPresent).toBe(true)
  })

  test.each(CASES)('with the %s lost %s', async (who, step) => {
    const { nats, c } = await startNodes(['c'])
    const cables = { source: await startCable(nats), target: await startCable(nats) }
    const [source, target] = await Promise.all(
      ['source', 'target'].map((name) => startHub(nodeConfig(cables[name], name))),
    )
    onTestFailed(() => console.log([c, source, target].map(({ logged }) => logged.join('')).join('\n')))
    const lost = who.split(' and ')
    const first = await connect(source.port, persistent('device'))
    await first.subscribe('t', 2)
    await first.disconnect()
    const publisher = await connect(c.port)
    const publishTen = async (from) =>
      expect(await publisher.publishAll('t', numbers(10, from))).toMatchObject(Array(10).fill({ reasonCode: 0 }))
    await publishTen(0)

    const [part, method] = STEPS[step](source, target)
    const original = part[method]
    const reached = vi.spyOn(part, method).mockImplementationOnce((...args) => {
      for (const name of lost) cables[name].cut()
      return original.apply(part, args)
    })
    const mover = await open(target.port)
    mover.send(connectPacket(persistent('device')))
    await eventually(() => expect(reached).toHaveBeenCalled())
    await publishTen(10)
    for (const name of lost) await c.hub.cluster.incarnation.failureDetector.force(name)
    await publishTen(20)

    if (!lost.includes('target')) expect(await mover.next('connack')).toMatchObject({ sessionPresent: true })
    const last = await connect(c.port, persistent('device'))
    expect(texts(await last.receive(30))).toEqual(numbers(30))
    for (const name of lost) cables[name].mend()
    await eventually(() => {
      expect(c.hub.cluster.nodeNames).toEqual(['c', 'source', 'target'])
      expect([source, target].map(({ broker, hub }) => hub.cluster.cutOff ?? broker.sessions.size)).toEqual([0, 0])
    })
    await (await connect(source.port)).publish('t', 'last')
    expect(texts(await last.receive())).toEqual(['last'])
  })
})
