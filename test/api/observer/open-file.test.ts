import { gzipSync } from 'node:zlib'
import { expect, it } from 'vitest'
import { openFile } from '../../../src/api/observer/open-file.js'
import { UserError } from '../../../src/text/user-error.js'
import { TracePrinter } from '../../../src/ui/trace/trace-printer.js'
import { hubctl } from '../../support/cli.js'
import { connected, disconnected, event, message, NIGHT, savedTrace, serve, serveLines } from './support.js'

const LINES = [
  { type: 'attached', node: 'n1' },
  connected(NIGHT, 'pump'),
  message(NIGHT + 1000, 'a', '{"temp":20}'),
  { type: 'skipped', node: 'n1', count: 7 },
  message(NIGHT + 2000, 'b', '{"temp":40}', {
    outcome: 'routed',
    deliveries: [{ clientId: 'dash', filter: '#', qos: 1, outcome: 'sent' }],
  }),
  message(NIGHT + 3000, 'secret', '1', { outcome: 'denied', code: 'denied', reason: 'no pub permit' }),
  event(NIGHT + 3500, 'will', { clientId: 'pump', topic: 'w', retain: false, reason: 'lost' }),
  disconnected(NIGHT + 4000, 'pump'),
]
const TEXT = LINES.map((line) => JSON.stringify(line)).join('\n')

it('trace, doctor and top read a saved trace, and say what it lacks', async () => {
  const from = ['--from', savedTrace(LINES)]
  const env = { TZ: 'Asia/Kolkata' }
  const [trace, early, doctor, top] = await Promise.all([
    hubctl(['trace', '--where', 'temp > 30', ...from], { env }),
    hubctl(['trace', '--since', '2026-05-04T08:00', '--until', '2026-05-04T08:30:01', ...from], { env }),
    hubctl(['doctor', ...from]),
    hubctl(['top', ...from]),
  ])
  expect(trace).toMatchObject({ code: 0, stderr: expect.stringContaining('whatever its filters left out') })
  expect(trace.stdout).toMatch(/^── 2026-05-04, times in UTC\+05:30\n.*skipped events \(7 events\)\n08:30:02.000 b /)
  expect(trace.stdout).not.toContain('"temp":20')
  expect(early.stdout).toMatch(/08:00:00.000 … not covered until 08:30:00: the recording had not started.*"temp":20/s)
  expect(early.stdout).not.toContain('"temp":40')
  expect(doctor).toMatchObject({ code: 1, stdout: expect.stringMatching(/denied-publish.*Not covered.*skipped/s) })
  expect(top.stdout).toMatch(/as of 2026-05-04.*received +3/s)
})

it.each([
  ['with a byte order mark, CRLF and blank lines', `\ufeff${TEXT.replaceAll('\n', '\r\n\r\n')}`],
  ['gzipped', gzipSync(TEXT)],
])('a file %s gives the same lines', async (_name, text) => {
  const { client } = serve(await openFile(savedTrace([], text)))
  expect(await client.all('trace', {})).toEqual(await (await serveLines(LINES)).client.all('trace', {}))
})

it.each([
  ['', 'holds no events'],
  ['name: hubctl', ':1: the line is not one whole JSON object'],
  [TEXT.slice(0, -9), ':8: the line is not one whole JSON object'],
  [TEXT.replace('"topic":"b"', '"topic":5'), ':5: topic'],
  [gzipSync(TEXT).subarray(0, 100), 'cut short or damaged'],
  ['{"type":"bundle","format":2}', 'format 2'],
])('a bad file is refused with its cause: %#', async (text, cause) => {
  await expect(openFile(savedTrace([], text))).rejects.toThrow(cause)
})

it('whatever a field holds, the file is refused or shown as safe text', async () => {
  const paths = (value) =>
    Object.entries(value).flatMap(([key, inner]) => [
      [key],
      ...(typeof inner === 'object' ? paths(inner).map((path) => [key, ...path]) : []),
    ])
  for (const path of paths(LINES).filter(({ length }) => length > 1)) {
    for (const odd of [null, '\u001b[2J', {}]) {
      const lines = structuredClone(LINES)
      path.slice(0, -1).reduce((parent, key) => parent[key], lines)[path.at(-1)] = odd
      const server = await serveLines(lines).catch((error) => void expect(error).toBeInstanceOf(UserError))
      if (server === undefined) continue
      expect(new TracePrinter({}).take(await server.client.all('trace', {})), path.join('.')).not.toContain('\u001b[2J')
      await server.client.call('doctor', {})
    }
  }
})
