import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { openRecording } from '../../src/observe/recorder/read/recording.js'
import { collect, ofType, recorded, segmentsOf } from '../observe/recorder/support.js'
import { hubctl } from '../support/cli.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { connect, numbers, persistent } from '../support/raw-client.js'
import { canMount, smallDisk } from '../support/small-disk.js'

const MIB = 2 ** 20

test('the recording outlasts kill -9, and is read from the folder, the socket and the HTTP API', async () => {
  const input = { api: { listen: 'http://127.0.0.1:0', tokens: ['a-token-for-this-test'] } }
  const first = await startServe(input)
  await (await connect(first.port, { clientId: 'bob' })).publish('pump/7/setpoint', '9999')
  await eventually(async () => {
    const recording = await openRecording(join(first.folder, 'data'))
    expect(ofType(await collect(recording.past({ since: 0, until: Date.now() })), 'message')).toHaveLength(1)
  })
  first.child.kill('SIGKILL')
  await first.done
  const ask = async (...flags) => {
    const args = ['trace', '--since', '1h', '--until', 'now', '--json', ...flags]
    const { stdout } = await hubctl(args, { env: { HUBCTL_TOKEN: 'a-token-for-this-test' } })
    const lines = stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
    return lines
      .filter(({ time }) => time)
      .map(({ type, reason, clean, payload }) => reason ?? payload ?? clean ?? type)
  }
  const story = ['not-started', true, 'connected', 'no subscription matches', 'down']
  expect(await ask('--config', first.file)).toEqual(story)

  const second = await startServe(input, { folder: first.folder })
  expect(second.output.stdout + second.output.stderr).toMatch(/broker started, after a crash/)
  expect(second.output.stderr).toMatch(/recording +every message, with its payload/)
  expect(await ask()).toEqual([...story, false])
  const { api } = JSON.parse((await hubctl(['status', '--json'])).stdout)
  expect(await ask('--hub', api)).toEqual([...story, false])
})

describe.skipIf(!canMount)('on a small disk', () => {
  test('the recording gives way to the store, and says so', async () => {
    const disk = await smallDisk(32 * MIB)
    const running = await startHub({ storage: { dir: disk.data } })
    const client = await connect(running.port)
    const publish = async (topic, megabytes) => {
      for (const _ of numbers(megabytes)) {
        const acks = await client.publishAll(
          topic,
          numbers(256).map(() => randomBytes(4096)),
        )
        expect(acks.filter(({ reasonCode }) => reasonCode >= 0x80)).toEqual([])
        await recorded(running, { filters: ['none'] })
      }
    }
    await publish('unwanted', 20)
    expect(disk.free()).toBeGreaterThan(15 * MIB)
    const away = await connect(running.port, persistent('away'))
    await away.subscribe('stored')
    await away.disconnect()
    await publish('stored', 18)
    expect(segmentsOf(disk.data)).toEqual([])
    expect((await recorded(running)).at(-1)).toMatchObject({ type: 'gap', reason: 'disk-full' })
  })

  test('it goes on when another program frees the disk', async () => {
    const disk = await smallDisk(32 * MIB)
    const running = await startHub({ storage: { dir: disk.data } })
    const client = await connect(running.port)
    await recorded(running)
    disk.leave(0)
    await client.publish('lost', '', { qos: 0 })
    await recorded(running)
    disk.leave(32 * MIB)
    await client.publish('kept', '', { qos: 0 })
    const lines = await recorded(running, { filters: ['#'] })
    expect(lines).toMatchObject([{ reason: 'overwritten' }, { reason: 'disk-full' }, { topic: 'kept' }])
  })
})
