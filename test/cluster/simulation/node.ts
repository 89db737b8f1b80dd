import { createAccess } from '../../../src/auth/rules.js'
import { Broker, TICK_MS } from '../../../src/broker/broker.js'
import { restore } from '../../../src/broker/persistence/restore.js'
import { QueueCursor } from '../../../src/broker/session/queue-cursor.js'
import { Cluster } from '../../../src/cluster/cluster.js'
import { MemberStore } from '../../../src/cluster/replication/member-store.js'
import { configFrom } from '../../../src/config/load.js'
import { Alarms } from '../../../src/observe/monitoring/alarms.js'
import { Disk } from './disk.js'
import { healthyPath, NatsConnection, Pipe } from './network.js'
import { Process } from './scheduler.js'

const CONFIG = configFrom({ listen: ['tcp://127.0.0.1:0'], cluster: { name: 'test', nats: ['nats://127.0.0.1'] } })
const PEER = { address: '127.0.0.1', port: 1, listener: 'memory', loopback: true }

/** A machine that runs the real `Broker` and `Cluster`, started and stopped as `Hub` does it. */
export class Node {
  readonly path = healthyPath()
  readonly disk
  process
  broker
  cluster
  listening = false
  /** For each client's connection, the function that ends it. */
  private readonly hangUps = new Set()

  constructor(
    private readonly world,
    readonly name,
  ) {
    this.disk = new Disk(world.dice)
  }

  async start() {
    const { world, name } = this
    const process = new Process(world.scheduler, `${world.dice.below(36 ** 4).toString(36)}${name}`, world.lateness)
    const config = { ...CONFIG, name }
    const { store, copies } = this.disk.mount(process)
    const memberStore = new MemberStore()
    const broker = new Broker(config, createAccess(config), memberStore, process)
    const note = (fields, message) => {
      if (fields.why === 'an operator forced it to leave') world.forcedAt.push(world.scheduler.now)
      world.trace?.(name, message, fields)
    }
    const log = { debug: note, info: note, warn: note, error: note }
    const platform = { clock: process, copies, connect: async () => new NatsConnection(world, this, process) }
    const cluster = new Cluster(config.cluster, memberStore, { broker, log, store, alarms: new Alarms() }, platform)
    Object.assign(this, { process, broker, cluster })
    world.clusters.push(cluster)
    broker.events.bug.on((error) => world.breaches.push(`an error in ${name}: ${error.stack}`))
    broker.events.connected.on((_connection, { clientId }, resumed) =>
      world.noteClient(cluster.membership, clientId, resumed),
    )
    await restore(broker)
    process.every(TICK_MS, () => broker.tick())
    await cluster.start()
    this.listening = !broker.stopping
  }

  /** Runs the broker with no cluster, on the data folder's own store. */
  async startAlone() {
    const { world, name } = this
    const process = new Process(world.scheduler, name, world.lateness)
    const config = { ...CONFIG, name, cluster: undefined }
    const broker = new Broker(config, createAccess(config), this.disk.mount(process).store, process)
    Object.assign(this, { process, broker, cluster: undefined })
    await restore(broker)
    process.every(TICK_MS, () => broker.tick())
    this.listening = true
  }

  async stop() {
    const { process, broker, cluster } = this
    this.listening = false
    await process.within(CONFIG.shutdown.timeout / 2, broker.stop()).catch(() => {})
    await cluster.stop()
    this.kill()
  }

  kill() {
    this.process.dead = true
    this.listening = false
    for (const hangUp of this.hangUps) hangUp()
  }

  /** Forces a rewrite of the log, because no schedule writes enough to cause one. */
  compactLog() {
    this.process.defer(() => this.cluster.store.binding?.store.rewrite().catch(() => {}))
  }

  /** The topic's retained payload, or '' for none. */
  retained(topic) {
    const messages = [...this.broker.retained.trie.values()].map((entry) => entry.toMessage())
    return `${messages.find((message) => `${message.topic}` === topic)?.payload ?? ''}`
  }

  /** The payloads of those that have been read from the disk so far. */
  deadLettersFor(clientId) {
    const payloads = []
    for (const queue of this.broker.deadLetters.of(clientId)) {
      const cursor = new QueueCursor(this.broker, queue)
      for (; cursor.seek(); cursor.advance()) payloads.push(`${cursor.message.payload}`)
      if (cursor.slot !== 0) void cursor.load()
    }
    return payloads
  }

  /** The client's end of a connection. */
  dial(received, closed, clientId) {
    const { world, process, broker, hangUps, name } = this
    const [up, down] = [new Pipe(world, process), new Pipe(world)]
    const hangUp = () => hangUps.delete(hangUp) && down.send(closed)
    const wire = {
      peer: PEER,
      buffered: 0,
      write(bytes, start, end) {
        const copy = Buffer.from(bytes.subarray(start, end))
        world.trace?.(name, `to ${clientId}`, copy)
        down.send(() => received(copy))
      },
      // Data that arrives during a pause waits in the connection's inbox.
      pause() {},
      resume() {},
      close: hangUp,
    }
    const accepted = []
    hangUps.add(hangUp)
    if (this.listening) up.send(() => accepted.push(broker.accept(wire)))
    else hangUp()
    return {
      write(bytes) {
        world.trace?.(clientId, `to ${name}`, bytes)
        up.send(() => accepted[0]?.received(bytes, bytes.length))
      },
      destroy: () => up.send(() => accepted[0]?.closed('closed by the client')),
    }
  }
}
