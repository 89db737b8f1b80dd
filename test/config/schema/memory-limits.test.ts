import { expect, test } from 'vitest'
import { memoryLimits } from '../../../src/config/schema/memory-limits.js'
import { MIB } from '../../broker/support.js'
import { ROOT, startProgram } from '../../support/cli.js'

function inMib(given, heap, memory) {
  const { loadable, ...limits } = memoryLimits(given, { heap: heap * MIB, memory: memory * MIB })
  return Object.fromEntries(Object.entries(limits).map(([key, bytes]) => [key, bytes / MIB]))
}

test('the default limits follow the heap or the machine, whichever allows less', () => {
  const small = { state: 128, retained: 64, memory: 48, queue: 24 }
  expect(inMib({}, 256, 512)).toEqual(small)
  expect(inMib({}, 256, 16_384)).toEqual(small)
  expect(inMib({}, 4096, 512)).toEqual(small)
  expect(inMib({}, 4096, 16_384)).toEqual({ state: 2048, retained: 1024, memory: 512, queue: 64 })
})

test('the config may ask for more, but not for more state than the heap can hold', () => {
  const given = { state: 1000 * MIB, memory: 900 * MIB }
  expect(inMib(given, 4096, 512)).toMatchObject({ state: 1000, memory: 900 })
  expect(inMib(given, 256, 512)).toMatchObject({ state: 128, memory: 900 })
})

test.each([
  [['--max-old-space-size=256'], {}],
  [[], { NODE_OPTIONS: '--max_old_space_size=256' }],
  [['--max-old-space-size=256'], { NODE_OPTIONS: '--max-old-space-size=999' }],
])('the heap is read from %j and %j', async (flags, env) => {
  const script = `import('${ROOT}/dist/src/config/schema/memory-limits.js').then((m) => console.log(m.thisMachine().heap))`
  const { stdout } = await startProgram(process.execPath, [...flags, '-e', script], { env }).done
  expect(Number(stdout)).toBe(256 * MIB)
})
