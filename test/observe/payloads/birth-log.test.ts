import { appendFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { BirthLog } from '../../../src/observe/payloads/birth-log.js'
import { tempFolder } from '../../support/cli.js'

const topicOf = (node) => `spBv1.0/Plant/NBIRTH/${node}`
const logIn = (folder) =>
  new BirthLog({ folder, keeps: () => true, failed: (error) => expect.unreachable(String(error)) })

test('a line that a crash tore costs only itself', async () => {
  const folder = tempFolder()
  for (const node of ['before', 'after']) {
    const log = logIn(folder)
    log.add(topicOf(node), Buffer.from(node), 1000)
    await log.save()
    appendFileSync(join(folder, 'sparkplug.jsonl'), '\n{"type":"sparkplug","at":"19')
  }
  expect((await logIn(folder).since(0)).map(({ topic }) => topic)).toEqual(['before', 'after'].map(topicOf))
})

test("a storm of births neither grows the file without end, nor loses a quiet node's birth", async () => {
  const folder = tempFolder()
  const first = logIn(folder)
  first.add(topicOf('quiet'), Buffer.from('old'), 0)
  await first.save()
  const second = logIn(folder)
  for (let birth = 1; birth <= 400; birth++) {
    second.add(topicOf('busy'), Buffer.alloc(30_000), birth)
    if (birth % 10 === 0) await second.save()
  }
  expect(statSync(join(folder, 'sparkplug.jsonl')).size).toBeLessThan(3 * 2 ** 20)
  expect(await logIn(folder).since(1000)).toMatchObject([
    { topic: topicOf('quiet') },
    { topic: topicOf('busy'), at: new Date(400).toISOString() },
  ])
})
