import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { Config, Errors, handle, run, settings } from '@oclif/core'

/** What oclif's did-you-mean exits with. */
const NOT_FOUND = 127

/** Runs a command line. `root` is the package's folder. */
export async function main(root: URL, argv: string[]): Promise<void> {
  const read = (file: string) => JSON.parse(readFileSync(new URL(file, root), 'utf8'))
  const pjson = read('package.json')
  const ids = Object.keys(read('oclif.manifest.json').commands).map((id) => id.replaceAll(':', ' '))
  // Help, autocomplete and did-you-mean take time to load, and one of our own commands needs none of them.
  if (ids.includes(argv[0]) || ids.includes(argv.slice(0, 2).join(' '))) pjson.oclif.plugins = []
  settings.enableAutoTranspile = false
  try {
    await run(argv, await Config.load({ root: fileURLToPath(root), pjson }))
  } catch (error) {
    const unknown = error instanceof Errors.CLIError && error.oclif.exit === NOT_FOUND
    await handle(unknown ? await wrongUsage(error, argv, ids) : (error as Error))
  }
}

/** The plugin makes its suggestion only on a terminal, where it asks. */
async function wrongUsage({ message }: Error, argv: string[], ids: string[]): Promise<Error> {
  const { editDistance } = await import('../config/suggest.js')
  const distanceTo = (id: string): number =>
    editDistance(argv.slice(0, id.split(' ').length).join(' ').slice(0, 80).toLowerCase(), id)
  const topics = ids.map((id) => id.split(' ')[0])
  const [nearest] = [...ids, ...topics.filter((topic) => argv.length === 1 && topic !== argv[0])]
    .filter((id) => distanceTo(id) <= Math.ceil(id.length / 3))
    .sort((a, b) => distanceTo(a) - distanceTo(b))
  const suggestion = nearest === undefined || process.stdin.isTTY ? '' : `Did you mean hubctl ${nearest}? `
  return new Errors.CLIError(suggestion + message, { exit: 2 })
}
