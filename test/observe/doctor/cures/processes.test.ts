import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { user } from '../../../plugins/support.js'
import { hubctl, startHubctl, tempFolder } from '../../../support/cli.js'
import { eventually, startHub, startServe } from '../../../support/hub.js'
import { connect, connectPacket, open } from '../../../support/raw-client.js'

// The findings that take a process of their own. Its clock cannot be skipped, so doctor is asked about the time since.

const now = () => new Date().toISOString()
const findingsSince = async (since, ...flags) =>
  JSON.parse((await hubctl(['doctor', '--json', '--since', since, ...flags])).stdout)
const expectFix = (since, code, says, ...flags) =>
  eventually(
    async () =>
      expect(await findingsSince(since, ...flags)).toContainEqual(
        expect.objectContaining({ code, fix: expect.stringMatching(says) }),
      ),
    40_000,
  )

test('the fixes for unclean-restart and broker-stopped cure them', async () => {
  const first = await startServe()
  async function restart(run, signal) {
    run.child.kill(signal)
    await run.done
    if (signal === 'SIGTERM') await expectFix('1h', 'broker-stopped', /hubctl serve/, '--config', first.file)
    return { since: now(), ...(await startServe({}, { folder: first.folder })) }
  }
  // A broker that is killed in its first second has recorded nothing.
  await eventually(() => expect(readdirSync(join(first.folder, 'data/recording')).length).toBeGreaterThan(1))
  const second = await restart(first, 'SIGKILL')
  await expectFix(second.since, 'unclean-restart', /Stop it with SIGTERM/)
  expect(await findingsSince((await restart(second, 'SIGTERM')).since)).toEqual([])
})

test("the fixes for a proxy's findings cure them", { timeout: 120_000 }, async () => {
  const config = {
    principals: [
      {
        ...user('ann'),
        permissions: [
          { action: 'pub', permit: ['#'] },
          { action: 'sub', permit: ['#'], deny: ['t'] },
        ],
      },
    ],
  }
  const broker = await startHub({ ...config, message: { length: { max: 2000 } } })
  const proxy = startHubctl(['proxy', '--name', 'proxy', '--to', broker.url, '--listen', 'tcp://127.0.0.1:0'], {
    env: { XDG_DATA_HOME: tempFolder() },
  })
  await eventually(() => expect(proxy.output.stderr).toContain('in another terminal'))
  const port = Number(/listening +\w+:\/\/[\d.]+:(\d+)/.exec(proxy.output.stderr)[1])
  const atProxy = ['--node', 'proxy']
  const login = { version: 4, username: 'ann', password: 'secret' }
  const reader = await connect(port, login)
  await reader.subscribe('#')

  let since = now()
  const writer = await connect(port, login)
  await writer.publish('t', 'x')
  await expectFix(since, 'not-delivered', /access rules let .* the subscriber read it/, ...atProxy)

  since = now()
  const large = await connect(port, login)
  large.send(large.message('t', 'x'.repeat(3000)))
  await large.closed()
  await expectFix(since, 'closed-by-broker', /oversize packet/, ...atProxy)

  await Promise.all([reader.disconnect(), writer.disconnect()])
  broker.hub.listeners.stopOne(broker.url)
  since = now()
  const early = await open(port)
  early.send(connectPacket(login))
  await early.closed()
  await expectFix(since, 'broker-unreachable', /Check that the broker is running/, ...atProxy)

  await broker.hub.listeners.restart(broker.url)
  await broker.reload({ principals: [user('ann', ['#'], ['#'])] })
  since = now()
  const again = await connect(port, login)
  await again.subscribe('#')
  await (await connect(port, login)).publish('t', 'x'.repeat(3000))
  await again.receive()
  expect(await findingsSince(since, ...atProxy)).toEqual([])
})
