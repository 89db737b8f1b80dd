import { readFileSync, writeFileSync } from 'node:fs'
import { gunzipSync } from 'node:zlib'
import { expect, it } from 'vitest'
import { listBlocks } from '../../../src/api/observer/gzip-blocks.js'
import { openFile } from '../../../src/api/observer/open-file.js'
import { writeBundle } from '../../../src/ui/tasks/bundle.js'
import { connected, message, NIGHT, savedTrace, serve, serveLines } from './support.js'

const timeOf = (index) => new Date(NIGHT + 1000 * index).toISOString()
const TO_DASH = { outcome: 'routed', deliveries: [{ clientId: 'dash', filter: '#', qos: 0, outcome: 'sent' }] }
const LINES = [
  connected(NIGHT, 'dash', { username: 'viewer' }),
  ...Array.from({ length: 600 }, (_, index) => {
    const original = message(NIGHT + 1000 * index, `t/${index % 100}`, `${index} ${'x'.repeat(3000)}`, { copies: 1 })
    return [original, message(NIGHT + 1000 * index, 'copy', original.payload, { parent: original.id, ...TO_DASH })]
  }).flat(),
  message(NIGHT + 600_000, 'a/"ä"', '1', TO_DASH),
]

async function bundled() {
  const plain = (await serveLines(LINES)).client
  const file = savedTrace([])
  await writeBundle(plain, file, { payloads: true, signal: new AbortController().signal })
  return { plain, file }
}

const idsOf = (lines) => lines.filter(({ type }) => type === 'message').map(({ id }) => id)

it('a bundle of many blocks answers as its lines do, also once it is unpacked', async () => {
  const { plain, file } = await bundled()
  expect((await listBlocks(file)).filter(({ since }) => since > 0).length).toBeGreaterThan(5)
  for (const path of [file, savedTrace([], gunzipSync(readFileSync(file)))]) {
    const { client } = serve(await openFile(path))
    for (const query of [
      {},
      { since: timeOf(250), until: timeOf(400) },
      { filters: ['t/7'] },
      { filters: ['+/"ä"/#', 'none'] },
      { client: 'dash' },
      { user: 'viewer', since: timeOf(590) },
    ]) {
      const expected = idsOf(await plain.all('trace', query))
      expect(expected).not.toEqual([])
      expect(idsOf(await client.all('trace', query))).toEqual(expected)
    }
    for (const query of [{ limit: 10 }, { limit: 300, until: timeOf(450) }, { limit: 4, filters: ['t/7'] }]) {
      const lines = await client.all('trace', query)
      const cuts = lines.filter(({ reason }) => reason === 'limit')
      expect(cuts).toHaveLength(1)
      expect(idsOf(lines).length).toBeGreaterThanOrEqual(query.limit)
      expect(idsOf(lines)).toEqual(
        idsOf(await plain.all('trace', { ...query, limit: undefined, since: cuts[0].until })),
      )
    }
  }
})

it('a cut bundle is refused, and a damaged block fails only the questions that need it', async () => {
  const { file } = await bundled()
  const bytes = readFileSync(file)
  await expect(openFile(savedTrace([], bytes.subarray(0, -5)))).rejects.toThrow('cut short')
  bytes[bytes.length - 6] ^= 0xff
  writeFileSync(file, bytes)
  const { client } = serve(await openFile(file))
  expect(idsOf(await client.all('trace', { until: timeOf(0) }))).toHaveLength(2)
  await expect(client.all('trace', {})).rejects.toThrow('damaged')
})
