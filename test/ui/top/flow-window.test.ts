import { expect, it } from 'vitest'
import { FlowWindow } from '../../../src/ui/top/views/flow-window.js'
import { message, NIGHT, serveLines } from '../../api/observer/support.js'
import { KEY, openTop } from './support.js'

/** Some milliseconds hold one message, and one holds more than a page. */
const timeOf = (index) => NIGHT + (index >= 1000 && index < 1900 ? 1000 : index) * 1000
const LINES = Array.from({ length: 3000 }, (_, index) => message(timeOf(index), `t/${index}`, String(index)))
const numbersOf = ({ entries }) => entries.map(({ cells }) => Number(cells.payload))

it.each([
  [{}, () => true],
  [{ where: '. < 5 or . > 2990' }, (index) => index < 5 || index > 2990],
])('paging back and forth with %j passes every message once, in order', async (options, wanted) => {
  const read = { api: (await serveLines(LINES)).client, signal: new AbortController().signal, columns: 80 }
  const all = [...LINES.keys()].filter(wanted)
  const window = new FlowWindow(options, timeOf(2999))
  const expectUnbroken = () => {
    const start = all.indexOf(numbersOf(window)[0])
    expect(numbersOf(window)).toEqual(all.slice(start, start + window.entries.length))
  }
  await window.loadOlder(read)
  expect(numbersOf(window).at(-1)).toBe(2999)
  while (window.hasOlder) await window.loadOlder(read).then(expectUnbroken)
  expect(numbersOf(window)[0]).toBe(0)
  while (numbersOf(window).at(-1) !== 2999)
    await window.loadNewer(read, new Date(timeOf(2999)).toISOString()).then(expectUnbroken)
})

it("top opens a file's flow at its end, goes to a time and scrolls back from there", async () => {
  const top = await openTop(await serveLines(LINES))
  await top.sees('as of 2026-05-0')
  top.press('5')
  await top.sees(/›.* t\/2999 /)
  top.press('t2026-05-04T03:01:00Z\r')
  await top.sees(/›.* t\/60 /)
  top.press(KEY.HOME)
  await top.sees(/›.* t\/0 /, 'nothing earlier is recorded')
})
