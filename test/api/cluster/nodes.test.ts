import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { ApiClient } from '../../../src/api/client/client.js'
import { hashPassword } from '../../../src/auth/password.js'
import { startNodes, subscribed } from '../../cluster/support/nodes.js'
import { apiOf } from '../../support/api.js'
import { tempFolder } from '../../support/cli.js'
import { eventually } from '../../support/hub.js'
import { lacks } from '../../support/programs.js'

describe.skipIf(lacks('nats-server'))('a node with no control socket', () => {
  it('still adds its own part to answers about the cluster, and ends a trace whose reader disconnects', async () => {
    const notAFolder = join(tempFolder(), 'file')
    writeFileSync(notAFolder, '')
    vi.stubEnv('HUBCTL_RUNTIME_DIR', notAFolder)
    onTestFinished(() => void vi.unstubAllEnvs())
    const tokens = [await hashPassword('token', 'sha256')]
    const { a } = await startNodes(['a'], { a: { api: { listen: 'http://127.0.0.1:0', tokens } } })
    expect(a.hub.api.socketPath).toBeUndefined()
    await subscribed(a, 'near', 't')

    const api = new ApiClient({ url: a.hub.api.url, token: 'token' })
    expect(await api.call('status', { cluster: true })).toMatchObject({ name: 'a', clients: 1 })
    expect(await api.all('clients.list', { cluster: true })).toMatchObject([{ clientId: 'near', node: 'a' }])
    const { routed } = a.broker.events
    const trace = api.stream('trace', {})
    expect((await trace.next()).value).toMatchObject({ type: 'attached', nodes: ['a'] })
    expect(routed.heard).toBe(true)
    await trace.return(undefined)
    await eventually(() => expect(routed.heard).toBe(false))
  })
})

it.skipIf(lacks('nats-server'))("a cluster's status names the nodes that its counts leave out", async () => {
  const { a, b } = await startNodes(['a', 'b'])
  await subscribed(b, 'far', 't')
  const status = () => apiOf(a).call('status', { cluster: true })
  expect(await status()).toMatchObject({ clients: 1, unanswered: [] })
  await b.hub.api.stop()
  expect(await status()).toMatchObject({ clients: 0, unanswered: ['b'] })
})
