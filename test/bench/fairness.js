// How long one client's heaviest work can delay the others: `npm run build && node test/bench/fairness.js [WORD]`.
// A second thread pings throughout. WORD picks the cases whose names have it.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { withBroker } from './brokers.js'
import { connect, publishPacket, subscribePacket, times } from './raw.js'

const PING = { cmd: 'pingreq' }
const PERSISTENT = { persistent: true }
const OVERLAPPING = times(65_536, (bits) => times(16, (level) => ((bits >> level) & 1 ? '+' : 'a')).join('/'))

async function subscribeAll(client, filters, properties) {
  for (let at = 0; at < filters.length; at += 4000) {
    await client.ask([subscribePacket(filters.slice(at, at + 4000), properties)], 'suback')
  }
}

async function publishAll(port, count, make) {
  const publisher = await connect(port, 'publisher')
  for (let at = 0; at < count; at += 10_000) {
    const packets = times(Math.min(10_000, count - at), (index) => make(at + index))
    await publisher.ask(packets, 'puback', packets.length)
  }
}

async function park(port, clientId, filters) {
  const client = await connect(port, clientId, PERSISTENT)
  await subscribeAll(client, filters)
  await client.close()
}

function hugeSubscribe(count) {
  const length = 3 + 4 * count
  const varint = [0, 7, 14, 21].map((shift) => (length >> shift) & 0x7f).slice(0, length < 2 ** 21 ? 3 : 4)
  const head = [0x82, ...varint.map((byte, at) => (at < varint.length - 1 ? byte | 0x80 : byte)), 0, 1, 0]
  return Buffer.concat([Buffer.from(head), Buffer.alloc(4 * count, Buffer.from([0, 1, 0x61, 0]))])
}

const subscribing = (count) => async (port) => {
  const client = await connect(port, 'greedy')
  return () => client.ask([hugeSubscribe(count)], 'suback')
}

const overlapping = (properties, count) => async (port) => {
  await subscribeAll(await connect(port, 'greedy'), OVERLAPPING, properties)
  return () => publishAll(port, count, (index) => publishPacket(times(16, () => 'a').join('/'), 'x', index))
}

/** Each case sets the scene, and returns the work that is timed. */
const CASES = {
  'One SUBSCRIBE of 3 million filters': subscribing(3_000_000),
  'One SUBSCRIBE of 250,000 filters': subscribing(250_000),
  '65,536 overlapping filters with an identifier, one publish': overlapping({ subscriptionIdentifier: 1 }, 1),
  '65,536 overlapping filters, 1,500 publishes in one write': overlapping(undefined, 1500),

  async '10,000 members of a shared group leave with 10 messages each'(port) {
    const members = []
    for (let index = 0; index < 10_000; index++) {
      members.push(await connect(port, `member-${index}`))
      await members[index].ask([subscribePacket(['$share/g/t'])], 'suback')
    }
    await publishAll(port, 100_000, (index) => publishPacket('t', 'x', index))
    return () => Promise.all(members.map((member) => member.close()))
  },

  async 'A session of 200,000 subscriptions resumes, then starts clean'(port) {
    await park(
      port,
      'large',
      times(200_000, (index) => `site/${index}/status`),
    )
    return async () => {
      await (await connect(port, 'large', PERSISTENT)).close()
      await connect(port, 'large')
    }
  },

  async 'A session with 2 million queued messages starts clean'(port) {
    await park(port, 'large', ['t'])
    await publishAll(port, 2_000_000, (index) => publishPacket('t', 'x', index))
    return () => connect(port, 'large')
  },

  async 'A million queued messages expire'(port) {
    await park(port, 'large', ['t'])
    const end = Date.now() + 30_000
    const properties = () => ({ messageExpiryInterval: Math.max(1, Math.round((end - Date.now()) / 1000)) })
    await publishAll(port, 1_000_000, (index) => publishPacket('t', 'x', index, { properties: properties() }))
    return () => delay(end + 15_000 - Date.now())
  },

  async '1,000 devices with 500 interleaved messages each return one by one'(port) {
    for (let device = 0; device < 1000; device++) await park(port, `device-${device}`, [`to/${device}`])
    await publishAll(port, 500_000, (index) => publishPacket(`to/${index % 1000}`, Buffer.alloc(200), index))
    return async () => {
      for (let device = 0; device < Number(process.env.DEVICES ?? 1000); device++) {
        const client = await connect(port, `device-${device}`, PERSISTENT)
        const messages = await client.take('publish', 500)
        await client.ask([...messages.map(({ messageId }) => ({ cmd: 'puback', messageId })), PING], 'pingresp')
        await client.close()
      }
    }
  },
}

/** The broker's CPU time in seconds, and the megabytes that it has read and written, sockets included. */
function usage(pid) {
  const stat = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ')
  const [read, written] = readFileSync(`/proc/${pid}/io`, 'utf8').match(/\d+/g)
  return [(Number(stat[13]) + Number(stat[14])) / 100, read / 1e6, written / 1e6]
}

async function ping(port) {
  const client = await connect(port, 'bystander')
  let worst = 0
  parentPort.on('message', () => parentPort.postMessage(worst)).postMessage('ready')
  while (!client.socket.destroyed) {
    const sentAt = performance.now()
    await client.ask([PING], 'pingresp')
    worst = Math.max(worst, performance.now() - sentAt)
    await delay(2)
  }
}

async function measure(name, { port, pid }) {
  const work = await CASES[name](port)
  const pinger = new Worker(import.meta.filename, { workerData: port })
  await once(pinger, 'message')
  const before = usage(pid)
  await work()
  // Work that the broker deferred counts too.
  await delay(2000)
  const [cpu, read, written] = usage(pid).map((figure, at) => figure - before[at])
  pinger.postMessage('worst')
  const [worst] = await once(pinger, 'message')
  await pinger.terminate()
  console.log(
    `| ${name} | ${worst.toFixed(0)} ms | ${cpu.toFixed(1)} s | ${read.toFixed(0)} MB | ${written.toFixed(0)} MB |`,
  )
}

if (isMainThread) {
  console.log('| Case | Longest wait | CPU | Read | Written |')
  for (const name of Object.keys(CASES).filter((each) => each.includes(process.argv[2] ?? ''))) {
    await withBroker('hubctl', {}, (broker) => measure(name, broker))
  }
} else await ping(workerData)
