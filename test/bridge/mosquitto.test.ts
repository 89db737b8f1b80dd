import { describe, expect, it } from 'vitest'
import { eventually, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, numbers, persistent } from '../support/raw-client.js'
import { edgeConfig, publishAll, startMosquitto } from './support.js'

const ROUND = 150
const SAVING = ['persistence true']

async function kill(run) {
  run.child.kill('SIGKILL')
  await run.done
}

/** Makes a session that keeps all messages of the filter. */
async function keep({ port }, filter) {
  const client = await connect(port, persistent('keeper'))
  await client.subscribe(filter, 1)
  await client.disconnect()
}

/** What that session has kept, up to the message `last`. */
async function kept({ port }) {
  const client = await connect(port, persistent('keeper'))
  const payloads = []
  while (payloads.at(-1) !== 'last') payloads.push((await client.receive())[0].text)
  return payloads.slice(0, -1)
}

describe.skipIf(lacks('mosquitto'))('a bridge to Mosquitto', () => {
  it.each([
    ['5.0', 1],
    ['5.0', 2],
    ['3.1.1', 1],
    ['3.1.1', 2],
  ])('on MQTT %s at QoS %i loses nothing either way when hubctl is killed', async (protocol, qos) => {
    const mosquitto = await startMosquitto()
    const config = edgeConfig(mosquitto.url, { protocol, out: [{ topic: 'up', qos }], in: [{ topic: 'down', qos }] })
    let edge = await startServe(config)
    await eventually(() => expect(edge.output.stdout + edge.output.stderr).toContain('bridge connected'))
    await Promise.all([keep(mosquitto, 'up'), keep(edge, 'down')])
    for (const round of [0, 1]) {
      const payloads = numbers(ROUND, round * ROUND)
      // Mosquitto is frozen while the backlog grows, so that the kill finds messages in flight.
      mosquitto.child.kill('SIGSTOP')
      await publishAll(edge, 'up', payloads, { qos })
      edge.child.kill('SIGSTOP')
      mosquitto.child.kill('SIGCONT')
      await publishAll(mosquitto, 'down', payloads, { qos })
      await kill(edge)
      edge = await startServe(config, { folder: edge.folder })
    }
    await publishAll(edge, 'up', ['last'], { qos })
    await publishAll(mosquitto, 'down', ['last'], { qos })
    for (const payloads of [await kept(mosquitto), await kept(edge)]) {
      expect(qos === 2 ? payloads : [...new Set(payloads)]).toEqual(numbers(2 * ROUND))
    }
  })

  it('loses nothing that Mosquitto had not acknowledged when that is killed', async () => {
    let mosquitto = await startMosquitto({ settings: SAVING })
    const edge = await startServe(edgeConfig(mosquitto.url, { out: [{ topic: 'up' }] }))
    await keep(mosquitto, 'up')
    const watcher = await connect(mosquitto.port)
    await watcher.subscribe('up', 1)
    await publishAll(edge, 'up', numbers(ROUND))
    await watcher.receive(ROUND)
    // Mosquitto acknowledges before it saves, so it is made to save what it has.
    const saves = () => mosquitto.output.stderr.split('Saving in-memory database').length
    const before = saves()
    mosquitto.child.kill('SIGUSR1')
    await eventually(() => expect(saves()).toBeGreaterThan(before))
    await watcher.ping()
    mosquitto.child.kill('SIGSTOP')
    await publishAll(edge, 'up', numbers(ROUND, ROUND))
    await kill(mosquitto)
    await publishAll(edge, 'up', [...numbers(ROUND, 2 * ROUND), 'last'])
    mosquitto = await startMosquitto({ ...mosquitto, settings: SAVING })
    expect([...new Set(await kept(mosquitto))]).toEqual(numbers(3 * ROUND))
  })
})
