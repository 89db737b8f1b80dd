import { defineConfig } from 'vitest/config'

/** `npm run test:fast`: tests that need no build, child process or outside program, and take under a minute in all. */
const FAST = [
  'test/auth/{login,permits}.test.ts',
  'test/broker/{routing,session}/*.test.ts',
  'test/broker/{limits,runtime/timers}.test.ts',
  'test/config/formats/units.test.ts',
  'test/durability/{deferred-commit,flush}.test.ts',
  'test/{mqtt,pacing,topics,ui/layout}/*.test.ts',
  'test/protocol/{connection,delivery-bare,flow,malformed,resume-order,stall}.test.ts',
]

export default defineConfig({
  test: {
    setupFiles: ['test/support/isolate.ts'],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    projects: [
      { extends: true, test: { name: 'fast', include: FAST } },
      { extends: true, test: { name: 'slow', include: ['test/**/*.test.{ts,tsx}'], exclude: FAST } },
    ],
    // Code that runs in a child process, as the commands do, is not counted.
    coverage: { include: ['src/**/*.{ts,tsx}'], reporter: ['text-summary', 'html'] },
  },
})
