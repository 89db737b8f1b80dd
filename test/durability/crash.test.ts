import { setTimeout as sleep } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { route } from '../protocol/delivery/routes.js'
import { eventually, startServe } from '../support/hub.js'
import { connect, persistent, texts, topics } from '../support/raw-client.js'
import { Publisher, SlowSubscriber, Subscriber } from './resuming-clients.js'

// For a long run: CRASH_ROUNDS=200 CRASH_SEED=7 npx vitest run test/durability/crash.test.ts
const ROUNDS = Number(process.env.CRASH_ROUNDS ?? 3)
const SEED = Number(process.env.CRASH_SEED ?? 1)
const CONFIG = { subscriptions: [route('in/+', 'copy/{1}', { retain: true })] }
const DISK_MS = 25
const SLOW_DISK = { NODE_OPTIONS: `--import ${new URL('slow-disk.js', import.meta.url)}`, SLOW_DISK_MS: `${DISK_MS}` }

async function kill({ child, done }) {
  child.kill('SIGKILL')
  expect((await done).stderr).not.toContain('an error in hubctl')
}

async function expectRetained(port, { stream, acknowledged }) {
  if (!stream.retain || acknowledged < 0) return
  const probe = await connect(port)
  for (const topic of [stream.topic, stream.topic.replace('in', 'copy')]) {
    await probe.subscribe(topic, 0)
    expect(Number.parseInt((await probe.next()).text, 10)).toBeGreaterThanOrEqual(acknowledged)
  }
  await probe.disconnect()
}

const LOADS = {
  'all that needs the disk': () => ({
    publishers: [
      new Publisher({ clientId: 'a', version: 4 }, { topic: 'in/a', qos: 1 }),
      new Publisher({ clientId: 'b', version: 4 }, { topic: 'in/b', qos: 2, retain: true }),
      new Publisher({ clientId: 'c' }, { topic: 'in/c', qos: 1, retain: true }),
      new Publisher({ clientId: 'd' }, { topic: 'in/d', qos: 2 }),
    ],
    subscribers: [
      new Subscriber({ clientId: 'direct', version: 4 }, 'in/+', 2),
      new Subscriber({ clientId: 'routed', properties: { receiveMaximum: 50 } }, 'copy/+', 2),
      new Subscriber({ clientId: 'shared' }, '$share/g/in/+', 1),
    ],
  }),
  'QoS 1 that is answered before the disk': () => ({
    env: SLOW_DISK,
    publishers: [
      new Publisher({ clientId: 'a', version: 4 }, { topic: 'in/a', qos: 1 }, 5),
      new Publisher({ clientId: 'b' }, { topic: 'in/b', qos: 1 }, 1),
    ],
    subscribers: [
      new Subscriber({ clientId: 'direct', version: 4 }, 'in/+', 1),
      new Subscriber({ clientId: 'routed', properties: { receiveMaximum: 4 } }, 'copy/+', 1),
      new SlowSubscriber({ clientId: 'slow' }, 'in/+', 1),
    ],
  }),
}

test.each(Object.keys(LOADS))(
  `${ROUNDS} kills (seed ${SEED}) under a load of %s lose nothing acknowledged, keep order, and repeat no QoS 2`,
  async (load) => {
    const { publishers, subscribers, env } = LOADS[load]()
    const online = fc.oneof(fc.constant(subscribers), fc.subarray(subscribers))
    const round = fc.record({ lasts: fc.noBias(fc.nat(400)), online })
    let broker = await startServe(CONFIG, { env })
    for (const subscriber of subscribers) await subscriber.resume(broker.port)
    let clients = subscribers

    for (const { lasts, online } of fc.sample(round, { seed: SEED, numRuns: ROUNDS })) {
      for (const publisher of publishers) await publisher.resume(broker.port)
      const ended = Promise.all([...clients, ...publishers].map(({ running }) => running))
      // Only an acknowledgement that needed no commit can be quicker than the disk.
      const skipsCommits = () => expect(publishers.at(-1).quickest).toBeLessThan(DISK_MS - 2)
      if (env && clients.length === subscribers.length) await Promise.race([eventually(skipsCommits), ended])
      await Promise.race([sleep(lasts), ended])
      await kill(broker)
      await ended
      broker = await startServe(CONFIG, { folder: broker.folder, env })
      for (const publisher of publishers) await expectRetained(broker.port, publisher)
      clients = online
      for (const subscriber of online) await subscriber.resume(broker.port)
    }

    for (const publisher of publishers) publisher.stopped = true
    for (const client of [...publishers, ...subscribers.filter((one) => !clients.includes(one))]) {
      await client.resume(broker.port)
    }
    const sent = Object.fromEntries(publishers.map(({ options, count }) => [options.clientId, count]))
    const allCame = () => expect(subscribers.map(({ counts }) => counts)).toEqual([sent, sent, sent])
    await Promise.race([eventually(allCame, 20_000 + 500 * ROUNDS), ...subscribers.map(({ running }) => running)])
    allCame()
    if (process.env.CRASH_ROUNDS) console.log('Messages published:', sent)
  },
  60_000 + 20_000 * ROUNDS,
)

test('wills left by a crash are published after the restart, and only once', async () => {
  const will = (topic, properties = {}) => ({ topic, payload: 'gone', qos: 1, properties })
  const first = await startServe()
  const watcher = await connect(first.port, persistent('watcher'))
  await watcher.subscribe('will/+')
  await (await connect(first.port, { will: will('will/withdrawn') })).disconnect()
  await connect(first.port, { will: will('will/clean', { willDelayInterval: 1000 }) })
  await connect(first.port, persistent('kept', { will: will('will/kept') }))
  await connect(first.port, persistent('patient', { will: will('will/delayed', { willDelayInterval: 1000 }) }))
  await kill(first)

  const second = await startServe({}, { folder: first.folder })
  const back = await connect(second.port, persistent('watcher'))
  expect(topics(await back.receive(2))).toEqual(['will/clean', 'will/kept'])
  // SUBACK waits for a commit, which holds the acks too.
  await back.subscribe('other')
  await kill(second)

  const third = await startServe({}, { folder: first.folder })
  const last = await connect(third.port, persistent('watcher'))
  await last.publish('will/marker', 'first')
  expect(texts(await last.receive())).toEqual(['first'])
})
