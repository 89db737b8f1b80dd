// How soon `top` answers a key, with 10,000 clients, 100,000 subscriptions and 100,000 retained topics.
// Usage: npm run build && node test/bench/top.js [COLUMNS ROWS]     It needs util-linux's `script`, for a terminal.
import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { stripVTControlCharacters } from 'node:util'
import { configFrom } from '../../dist/src/config/load.js'
import { Hub } from '../../dist/src/hub.js'

const [columns = 160, rows = 50] = process.argv.slice(2).map(Number)
const RUN = join(import.meta.dirname, '../../bin/run.js')
const [DOWN, RIGHT, LEFT, PAGE_DOWN, END, ESCAPE] = ['[B', '[C', '[D', '[6~', '[F', ''].map((key) => `\u001b${key}`)

const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
process.env.HUBCTL_RUNTIME_DIR = folder
const hub = await Hub.start(
  configFrom({ listen: ['tcp://127.0.0.1:0'], storage: { dir: join(folder, 'data') }, logger: { level: 'error' } }),
)
const devices = fork(join(import.meta.dirname, 'commands.js'), [new URL(hub.listeners.list()[0].url).port])
await once(devices, 'message')
await hub.broker.saved()

const command = `stty cols ${columns} rows ${rows}; exec "${process.execPath}" "${RUN}" top`
const top = spawn('script', ['-qfc', command, '/dev/null'], { env: { ...process.env, TERM: 'xterm-256color' } })
let drawn = ''
top.stdout.setEncoding('utf8').on('data', (text) => {
  drawn += text
})

/** Ms from the key until each of the texts has been drawn. */
async function press(key, ...texts) {
  drawn = ''
  const started = performance.now()
  top.stdin.write(key)
  const times = []
  for (const text of texts) {
    while (!stripVTControlCharacters(drawn).includes(text)) await once(top.stdout, 'data')
    times.push(performance.now() - started)
  }
  await setTimeout(150)
  return times
}

/** A step is a key, the text that answers it, and perhaps a text that only the broker can supply. */
async function measure(name, steps) {
  const times = []
  for (const step of steps) times.push(await press(...step))
  const sorted = (at) => times.map((each) => each.at(at)).sort((a, b) => a - b)
  const figures = [sorted(0)[times.length >> 1], sorted(0).at(-1), sorted(-1).at(-1)]
  console.log(`${figures.map((ms) => ms.toFixed(0).padStart(7)).join('')}  ${name}`)
}

const repeat = (count, step) => Array.from({ length: count }, (_, at) => step(at))
const typing = (label, text) => [['/', label], ...[...text].map((key, at) => [key, `${text.slice(0, at + 1)}█`])]
const place = (row) => `${row.toLocaleString('en')}/`

await press('', 'device-')
await setTimeout(3000)
console.log(' median  worst   data  (ms)')
await measure('open the sessions', [['2', 'Sessions ─', 'device-0']])
await measure(
  'move among them',
  repeat(30, (at) => [DOWN, place(at + 2)]),
)
await measure(
  'page through them',
  repeat(10, () => [PAGE_DOWN, '/10,000']),
)
await measure('go to the last', [[END, place(10_000), 'device-9999']])
await measure(
  'sort them',
  ['user', 'rate', 'published', 'delivered'].map((sort) => ['s', `by ${sort}`]),
)
await measure('search them', [...typing('search:', 'e-4242'), ['\r', 'kick', 'kick']])
await measure('open the trie', [['3', 'Subscriptions ─', '▸ in']])
await measure('unfold 10,000 children', [[RIGHT, '▾ in', 'device-0']])
await measure(
  'move among them',
  repeat(30, (at) => [DOWN, place(at + 2)]),
)
await measure('type a topic', [...typing('topic:', 'in/device-4242/'), ['7', '7█', '7 ✓'], [ESCAPE, 'Subscriptions']])
await measure('open the topics', [['4', 'Topics ─', '▸ out']])
await press(END, '›')
await measure('unfold 100,000 children', [[RIGHT, '▾ out', 'device-0']])
await measure(
  'move among them',
  repeat(30, (at) => [DOWN, place(at + 3)]),
)
await measure('fold them', [
  [LEFT, '›▾ out'],
  [LEFT, '▸ out'],
])
await measure('the other views', [
  ['5', 'Flow ─'],
  ['6', 'Doctor ─'],
  ['7', 'Process'],
  ['1', 'Busiest'],
])

top.stdin.end('q')
await once(top, 'close')
devices.kill()
await hub.stop()
rmSync(folder, { recursive: true })
