import { expect, it } from 'vitest'
import { startTraceCommand } from '../observe/trace/support.js'
import { startHub } from '../support/hub.js'
import { connect } from '../support/raw-client.js'

it('--csv has a row for each event, in which no client text is a formula', async () => {
  const running = await startHub({ name: 'n1' })
  const dash = await connect(running.port, { clientId: 'dash' })
  await dash.subscribe('#', 0)
  const trace = await startTraceCommand(['--csv', '--count', '2'])
  const client = await connect(running.port, { clientId: '@evil' })
  await client.publish('=HYPERLINK("x")', '=1+1\nnext')
  await client.publish('t', Buffer.of(0xff, 0))
  const rows = (await trace.done).stdout
    .replaceAll(/127.0.0.1:\d+/g, 'ADDRESS')
    .trimEnd()
    .split('\n')
  expect(rows).toEqual([
    'time,type,topic,client,user,address,qos,retain,outcome,recipients,size,payload,encoding,detail,id,node',
    expect.stringMatching(/^[\d-]+T[\d:.]+Z,connected,,'@evil,,ADDRESS,.*connected: MQTT/),
    expect.stringContaining(
      `,message,"'=HYPERLINK(""x"")",'@evil,,ADDRESS,1,false,routed,dash sent,9,'=1+1\\nnext,,,n1:`,
    ),
    expect.stringContaining(',2,/wA=,base64,'),
  ])
})

it('--full shows all of a long text, of a binary payload and of a decoded one', async () => {
  const running = await startHub()
  const [cut, full] = [
    await startTraceCommand(['#', '--count', '3']),
    await startTraceCommand(['#', '--count', '3', '--full']),
  ]
  const client = await connect(running.port)
  await client.publish('text', `${'x'.repeat(5000)}\n\u001b[2Jend`)
  await client.publish('lines', `${'y'.repeat(5000)}\nend`)
  await client.publish('cbor', Buffer.from('a1616101', 'hex'), { properties: { contentType: 'application/cbor' } })
  const { stdout } = await full.done
  expect(stdout).toContain('5b 32 4a 65 6e 64\n')
  expect(stdout).toContain(`│  ${'y'.repeat(5000)}\n  │  end\n`)
  expect(stdout).toContain('│    "a": 1\n')
  expect((await cut.done).stdout.length).toBeLessThan(1000)
})
