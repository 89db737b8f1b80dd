import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { describe, expect, it, onTestFinished } from 'vitest'
import { ROOT, tempFolder } from '../support/cli.js'
import { connectClient, startHub } from '../support/hub.js'
import { grantsOf, login, user } from './support.js'

const example = (name, options) => [{ module: join(ROOT, `fixtures/plugins/${name}.mjs`), options }]

describe('audit-log', () => {
  it('records who did what, and no password or payload', async () => {
    const file = join(tempFolder(), 'audit.jsonl')
    const plugins = example('audit-log', { file, topics: ['cmd/#'] })
    const { url, hub } = await startHub({ plugins, principals: [user('u', ['cmd/#', 'data'], ['a'])] })
    await expect(connectClient(url, login('u', { password: 'wrong-secret' }))).rejects.toThrow()
    const client = await connectClient(url, login('u', { clientId: 'c' }))
    await client.subscribeAsync('a')
    for (const topic of ['data', 'cmd/open']) await client.publishAsync(topic, 'secret', { qos: 1 })
    await expect(client.publishAsync('other', '', { qos: 1 })).rejects.toThrow()
    await hub.stop()
    const text = readFileSync(file, 'utf8')
    expect(text).not.toContain('secret')
    expect(
      text
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toMatchObject([
      { event: 'client.refused', username: 'u', code: 'bad-credentials' },
      { event: 'client.connected', clientId: 'c', username: 'u', address: '127.0.0.1' },
      { event: 'session.subscribed', filter: 'a' },
      { event: 'message.publish', clientId: 'c', topic: 'cmd/open', size: 6 },
      { event: 'message.denied', topic: 'other' },
      { event: 'client.disconnected', code: 'shutdown' },
      { event: 'session.unsubscribed' },
      { event: 'session.terminated' },
    ])
  })

  it('does not load if it cannot write its file', async () => {
    const plugins = example('audit-log', { file: join(tempFolder(), 'missing/audit.jsonl') })
    await expect(startHub({ plugins })).rejects.toThrow(/audit-log .* failed to load: ENOENT/)
  })
})

describe('http-login', () => {
  const ANSWERS = {
    plain: [200, '{"allow": true}'],
    special: [200, '{"allow": true, "permissions": [{"action": "sub", "permit": ["special"]}]}'],
    unsure: [200, '{}'],
    portal: [200, '<html>'],
    broken: [500, ''],
    moved: [307, ''],
  }

  async function start() {
    const service = createServer(async (request, response) => {
      const { username, password } = await json(request)
      if (username === 'silent') return
      const [status, body] = (password === 'secret' && ANSWERS[username]) || [401, '']
      response.writeHead(status, { location: '/elsewhere' }).end(body)
    })
    await once(service.listen(0, '127.0.0.1'), 'listening')
    const close = () => service.close().closeAllConnections()
    onTestFinished(close)
    const url = `http://127.0.0.1:${service.address().port}/`
    const plugins = example('http-login', { url, principal: 'device', except: ['admin'], timeoutMs: 2000 })
    return { ...(await startHub({ plugins, principals: [user('device', [], ['cmd/%u']), user('admin')] })), close }
  }

  it('gives the permits that the service or the options name', async () => {
    const { url } = await start()
    expect(await grantsOf(await connectClient(url, login('plain')), ['cmd/plain', 'special'])).toEqual([0, 0x87])
    expect(await grantsOf(await connectClient(url, login('special')), ['cmd/special', 'special'])).toEqual([0x87, 0])
  })

  it.each([
    [{ username: 'plain', password: 'wrong' }, 'Bad User Name'],
    [{ username: undefined, password: undefined }, 'Bad User Name'],
    [{ username: 'unsure' }, 'Bad User Name'],
    ...['portal', 'broken', 'moved', 'silent'].map((username) => [{ username }, 'Server unavailable']),
  ])('refuses %j', async (credentials, refusal) => {
    await expect(connectClient((await start()).url, login('', credentials))).rejects.toThrow(refusal)
  })

  it('lets in only the listed exceptions while the service is down', async () => {
    const { url, close, logged } = await start()
    close()
    await expect(connectClient(url, login('plain'))).rejects.toThrow('Server unavailable')
    await connectClient(url, login('admin'))
    expect(logged.join('')).toContain('the login service cannot be reached')
  })
})
