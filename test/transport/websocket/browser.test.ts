import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ROOT, startProgram, tempFolder } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'

const page = (url) => `<!doctype html>
<script src="/mqtt.js"></script>
<script>
  const report = (outcome) => fetch('/outcome?' + encodeURIComponent(outcome))
  const client = mqtt.connect('${url}/mqtt', { protocolVersion: 5, reconnectPeriod: 0 })
  client.on('error', (error) => report(error.message))
  client.on('message', (topic, payload) => report(topic + ' ' + payload))
  client.on('connect', () => client.subscribe('page/#', () => client.publish('page/a', 'hello', { qos: 1 })))
</script>`

/** Serves a page that talks to the broker. `visit` opens it in Chromium under a host name, and gives what it reports. */
async function servePage(brokerUrl) {
  const outcomes = []
  const server = createServer(({ url }, response) => {
    if (url.startsWith('/outcome?')) outcomes.push(decodeURIComponent(url.split('?')[1]))
    if (url === '/mqtt.js') response.end(readFileSync(join(ROOT, 'node_modules/mqtt/dist/mqtt.min.js')))
    else response.setHeader('Content-Type', 'text/html; charset=utf-8').end(page(brokerUrl))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  const { port } = server.address()

  async function visit(host) {
    outcomes.length = 0
    const { child, done } = startProgram('chromium', [
      '--headless',
      '--no-sandbox',
      '--disable-gpu',
      '--no-proxy-server',
      `--user-data-dir=${tempFolder()}`,
      // The browser can reach nothing but this machine.
      `--host-resolver-rules=MAP ${host} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
      `http://${host}:${port}/`,
    ])
    await eventually(() => expect(outcomes).not.toEqual([]), 50_000)
    child.kill()
    await done
    return outcomes[0]
  }
  return { port, visit }
}

describe.skipIf(lacks('chromium'))('a page in Chromium', { timeout: 120_000 }, () => {
  const listen = ['ws://127.0.0.1:0']

  test('publishes and subscribes', async () => {
    const { visit } = await servePage((await startHub({ listen })).url)
    expect(await visit('localhost')).toBe('page/a hello')
  })

  test('from another origin gets in only once that is listed', async () => {
    const hub = await startHub({ listen })
    const { visit, port } = await servePage(hub.url)
    expect(await visit('dash.test')).toContain('Connection refused')
    expect(hub.logged.join('')).toContain(`a web page from http://dash.test:${port}`)
    await hub.reload({ listen, origins: [`http://dash.test:${port}`] })
    expect(await visit('dash.test')).toBe('page/a hello')
  })
})
