import { execFileSync } from 'node:child_process'
import { cpSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { ROOT, tempFolder } from '../support/cli.js'
import { eventually } from '../support/hub.js'
import { NATS_SERVERS, startNats } from '../support/nats.js'
import { lacks } from '../support/programs.js'
import { numbers } from '../support/raw-client.js'
import { expectBacklog, isMissing, join, losses, managerOf, retained, settled } from './support/backlog.js'

/**
 * What a cluster of format 1 left when its nodes a and b were killed: the store of NATS 2.9.10, and b's data folder.
 * Each node had a session with 100 messages. The log of a had been rewritten and trimmed, and a client of b had a will.
 */
async function startOnOldData(program) {
  const folder = tempFolder()
  execFileSync('tar', ['-xzf', `${ROOT}/fixtures/cluster-format-1.tar.gz`, '-C', folder])
  const nats = await startNats(1, [], program)
  const [server] = nats.servers
  await server.kill()
  server.wipe()
  cpSync(`${folder}/nats`, server.store, { recursive: true })
  await server.start()
  return { nats, folder }
}

async function expectAll(node) {
  await settled(node, 1)
  await expectBacklog(node, [...numbers(100), 'will'], 'on-a')
  await expectBacklog(node, [...numbers(100), 'will', 'end'], 'on-b')
  expect(retained(node)).toEqual({ small: 'yes', large: 'large'.repeat(200_000) })
}

describe.skipIf(lacks('nats-server')).each(NATS_SERVERS)('cluster format 1, on %s', { timeout: 120_000 }, (program) => {
  test('opens whole', async () => {
    const { nats } = await startOnOldData(program)
    const node = await join(nats, 'c')
    await expectAll(node)
    expect(losses(node)).toEqual([])
  })

  test('a log whose start has been purged waits for the copy in its node’s folder', async () => {
    const { nats, folder } = await startOnOldData(program)
    // The trimmed log of a begins long after that of b.
    await (await managerOf(nats)).streams.purge('hubctl-test-stores', { seq: 100 })
    const node = await join(nats, 'c')
    await eventually(() => expect(isMissing(node)).toBe(true))
    const owner = await join(nats, 'b', folder)
    await settled(node, 2)
    await owner.hub.stop()
    await expectAll(node)
  })
})
