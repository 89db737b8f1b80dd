#!/usr/bin/env node
// oclif loads all of semver just to check for Node 18, which is older than hubctl itself needs.
process.env.OCLIF_DISABLE_ENGINE_WARNING = 'true'
const { main } = await import('../dist/src/ui/main.js')

await main(new URL('..', import.meta.url), process.argv.slice(2))
