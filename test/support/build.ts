import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'

export const ROOT = join(import.meta.dirname, '../..')

const modifiedAt = (path) => statSync(join(ROOT, path), { throwIfNoEntry: false })?.mtimeMs ?? 0
let checked = false

/** Throws unless dist/ was built from the current sources. Checks once in each test file. */
export function requireFreshBuild() {
  if (checked) return
  // tsc rewrites only the files that changed, but every build ends by writing the manifest.
  const builtAt = modifiedAt('dist') && modifiedAt('oclif.manifest.json')
  const newer = ['src', 'commands']
    .flatMap((folder) => readdirSync(join(ROOT, folder), { recursive: true }).map((file) => join(folder, file)))
    .find((file) => /\.tsx?$/.test(file) && modifiedAt(file) > builtAt)
  if (newer !== undefined) throw new Error(`dist/ is stale: run npm run build (${newer} is not built)`)
  checked = true
}
