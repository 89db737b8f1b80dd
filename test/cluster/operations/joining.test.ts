import { writeFileSync } from 'node:fs'
import { describe, expect, it } from 'vitest'
import { apiOf } from '../../support/api.js'
import { createAuthority } from '../../support/certificates.js'
import { tempFolder } from '../../support/cli.js'
import { eventually, startHub } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { startNodes } from '../support/nodes.js'
import { createOperator } from '../support/operator.js'

const join = (nats, cluster) => startHub(nodeConfig(nats, 'a', { cluster }))

describe.skipIf(lacks('nats-server'))('joining a cluster', () => {
  it.each([
    [['--user', 'u', '--pass', 'right'], (password) => ({ username: 'u', password })],
    [['--auth', 'right'], (token) => ({ token })],
  ])('logs in to nats-server %j, and never shows the secret', async (args, login) => {
    const nats = await startNats(1, args)
    const refusal = await join(nats, login('mistaken')).catch((error) => error)
    expect(refusal.message).toBe('NATS refused the login')
    const node = await join(nats, login('right'))
    expect(node.hub.cluster.cutOff).toBeUndefined()
    expect(JSON.stringify([node.logged, await apiOf(node).call('config', {})])).not.toContain('right')
  })

  it.each([
    ['as it was issued', (text) => text],
    ['with a BOM and CRLF', (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
    ['with no last line end', (text) => text.trim()],
    ['pasted with indents and blank lines', (text) => text.replaceAll('\n', ' \n\n  ')],
  ])('logs in with a .creds file %s', async (_how, saved) => {
    const operator = createOperator()
    const nats = await startNats(1, operator.args)
    const credentials = `${tempFolder()}/user.creds`
    writeFileSync(credentials, saved(createOperator().credentials()))
    const refusal = await join(nats, { credentials }).catch((error) => error)
    expect(refusal.message).toBe('NATS refused the login')
    writeFileSync(credentials, saved(operator.credentials()))
    expect((await join(nats, { credentials })).hub.cluster.cutOff).toBeUndefined()
  })

  it.each([
    ['IP:127.0.0.1', true, /^joined$/],
    ['DNS:localhost', true, /does not match/],
    ['IP:127.0.0.1', false, /unable to verify/],
  ])('checks a TLS certificate for %s (trusted: %s) against the address', async (names, trusted, outcome) => {
    const authority = createAuthority()
    const [server, { cert, key }] = [authority.server({ names }), authority.client('a')]
    const nats = await startNats(1, [
      '--tlsverify',
      '--tlscert',
      server.cert,
      '--tlskey',
      server.key,
      '--tlscacert',
      authority.cert,
    ])
    const { hub } = await join(nats, {
      certificate: { ca: (trusted ? authority : createAuthority('Other')).cert, cert, key },
    })
    expect(hub.cluster.cutOff ?? 'joined').toMatch(outcome)
  })

  it('warns while two nodes have one name', async () => {
    const { nats, a } = await startNodes(['a'])
    const twin = await join(nats)
    const warned = ({ hub }) => hub.monitor.alarms.has('cluster_name_shared')
    await eventually(() => expect([a, twin].map(warned)).toEqual([true, true]))
    await twin.hub.stop()
    await eventually(() => expect(warned(a)).toBe(false))
  })
})
