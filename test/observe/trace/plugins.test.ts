import { expect, it } from 'vitest'
import { startWithPlugin } from '../../plugins/support.js'
import { hubctl } from '../../support/cli.js'
import { connect } from '../../support/raw-client.js'
import { startTraceCommand } from './support.js'

function meddle({ hooks }) {
  hooks.add('client.authorize', ({ topic }) => (topic === 'in/secret' ? { value: false } : undefined))
  hooks.add('message.publish', (message) => {
    if (message.topic === 'in/junk') return { stop: 'it is junk' }
    return message.topic === 'in/old' ? { value: { ...message, topic: 'new', payload: 'changed' } } : undefined
  })
}

it("shows what a plugin changed, stopped or denied, under the plugin's name", async () => {
  const { port } = await startWithPlugin(meddle)
  const run = await startTraceCommand(['in/#', '--count', '3'])
  const client = await connect(port)
  for (const topic of ['in/old', 'in/junk', 'in/secret']) await client.publish(topic, 'x')
  const { stdout } = await run.done
  expect(stdout).toMatch(
    / new .*\n.*changed\n.*published to in\/old\n.*plugin probe changed the topic to new, the payload/,
  )
  expect(stdout).toContain('✗ dropped: a plugin stopped it: probe: it is junk')
  expect(stdout).toContain('✗ denied: plugin probe denies it')
})

it('makes route-test say where a hook could change its answer', async () => {
  await startWithPlugin(meddle)
  const { stdout } = await hubctl(['route-test', 'in/junk'])
  expect(stdout).toContain('plugin probe could overrule the permits  client.authorize')
  expect(stdout).toContain('plugin probe could change or stop it  message.publish')
})
