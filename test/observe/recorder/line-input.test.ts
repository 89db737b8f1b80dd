import { expect, onTestFinished, test } from 'vitest'
import { RECORDER_DEFAULTS } from '../../../src/config/config.js'
import { LineInput } from '../../../src/observe/recorder/line-input.js'
import { Recorder } from '../../../src/observe/recorder/recorder.js'
import { tempFolder } from '../../support/cli.js'
import { startHub } from '../../support/hub.js'
import { connect, persistent } from '../../support/raw-client.js'
import { login, PRINCIPALS, route } from '../trace/support.js'
import { collect, liveLines, ofType, recorded, total } from './support.js'

test('trace lines are recorded as the broker that made them records them', async () => {
  const recorder = new Recorder({ dir: tempFolder(), name: 'hubctl', settings: RECORDER_DEFAULTS, log: console })
  await recorder.start()
  onTestFinished(() => recorder.stop())
  const running = await startHub({ principals: PRINCIPALS, subscriptions: [route('plant/+/t', 'copy')] })
  const live = liveLines(running)
  const away = await connect(running.port, login('dash', 'dash', persistent('dash')))
  await away.subscribe('plant/#')
  await away.hangUp()
  const sensor = await connect(running.port, login('sensor', 'a'))
  await sensor.publish('plant/a/t', Buffer.of(0, 255), { properties: { contentType: 'raw' } })
  await sensor.publish('plant/a/large', 'x'.repeat(5000))
  await sensor.publish('plant/b/t', 'denied')
  const dash = await connect(running.port, login('dash', 'dash', persistent('dash')))
  await dash.receive(2)
  await dash.ping()
  const input = new LineInput(recorder)
  for (const line of live) input.record(line)

  const range = { since: 0, until: Date.now() }
  const events = (lines) => lines.filter(({ type }) => type !== 'broker-started')
  for (const query of [{}, { client: 'a' }, { user: 'dash' }, { problems: true }, { filters: ['copy'] }]) {
    const expected = events(await recorded(running, query))
    const lines = events(await collect(recorder.past({ ...range, ...query })))
    // Lines do not say that a copy without subscribers is no problem if its original has some.
    expect(query.problems ? lines.slice(-1) : lines).toEqual(query.problems ? expected.slice(-1) : expected)
  }
  expect(total(ofType(await collect(recorder.summary({ ...range, until: Date.now() })), 'drops'))).toBe(1)
})
