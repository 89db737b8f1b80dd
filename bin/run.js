#!/usr/bin/env node
// oclif loads all of semver just to check for Node 18, which is older than hubctl itself needs.
process.env.OCLIF_DISABLE_ENGINE_WARNING = 'true'
// chalk heeds only FORCE_COLOR.
if (process.env.NO_COLOR) process.env.FORCE_COLOR ??= '0'
if (process.argv[2] === 'serve') (await import('../dist/src/tuning.js')).tuneRuntime()
const { main } = await import('../dist/src/ui/main.js')

await main(new URL('..', import.meta.url), process.argv.slice(2))
