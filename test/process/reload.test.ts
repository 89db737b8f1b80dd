import { execFileSync } from 'node:child_process'
import { readFileSync, rmSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { expect, test } from 'vitest'
import { eventually, startHub, startServe } from '../support/hub.js'
import { connect, numbers, topics } from '../support/raw-client.js'

const routesTo = (target, source = 'in') =>
  numbers(3000).map((n) => ({ source: { topic: `${source}/${n}` }, target: { topic: `${target}/${n}` } }))

test('clients are served while the config is being read', async () => {
  const { port, file, child, output, writeConfig } = await startServe()
  writeConfig({ subscriptions: routesTo('out') })
  const text = readFileSync(file)
  rmSync(file)
  execFileSync('mkfifo', [file])
  const client = await connect(port)
  await client.subscribe('out/#')
  child.kill('SIGHUP')
  // This returns once the broker has opened the pipe, where it waits for the text.
  const pipe = await open(file, 'w')
  await client.publish('in/0', 'before')
  await pipe.writeFile(text)
  await pipe.close()
  await eventually(() => expect(output.stdout + output.stderr).toContain('config reloaded'))
  await client.publish('in/2999', 'after')
  expect(topics(await client.receive())).toEqual(['out/2999'])
})

test('thousands of routes change at one moment, and the old ones are forgotten', async () => {
  const { broker, port, reload } = await startHub({ subscriptions: routesTo('old') })
  const client = await connect(port)
  await client.subscribe('old/#', 0)
  await client.subscribe('new/#', 0)
  const reloaded = reload({ subscriptions: routesTo('new') })
  for (let done = false; !done; ) {
    done = broker.config.routes[0].target === 'new/0'
    client.send(...['in/0', 'in/2999'].map((topic) => client.message(topic, '', { qos: 0 })))
    expect(topics(await client.take(2)).join()).toMatch(done ? /^new\/0,new\/2999$/ : /^(old|new)\/0,\1\/2999$/)
  }
  await reloaded
  await reload({ subscriptions: routesTo('new', 'other') })
  await eventually(() => expect(broker.subscriptions.trie.size).toBe(3002))
})

test('a reload keeps the limits that follow from the heap size', async () => {
  const launcher = ['sh', '-c', 'exec "$0" --max-old-space-size=600 "$@"']
  const { child, output } = await startServe({}, { launcher })
  child.kill('SIGHUP')
  await eventually(() => expect(output.stdout + output.stderr).toContain('config reloaded'))
  expect(output.stdout + output.stderr).toContain('changed=nothing')
})
