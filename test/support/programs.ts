import { spawnSync } from 'node:child_process'

/** For `describe.skipIf(lacks('mosquitto'))`. CI sets HUBCTL_REQUIRE_PROGRAMS, so that nothing skips there. */
export function lacks(...programs) {
  const missing = programs.filter((program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status !== 0)
  if (missing.length > 0 && process.env.HUBCTL_REQUIRE_PROGRAMS) throw new Error(`Not installed: ${missing.join(', ')}`)
  return missing.length > 0
}

/** The same, for modules of Debian's Python. */
export function lacksPython(...modules) {
  const missing = spawnSync('/usr/bin/python3', ['-c', `import ${modules.join(', ')}`]).status !== 0
  if (missing && process.env.HUBCTL_REQUIRE_PROGRAMS) throw new Error(`Python lacks one of: ${modules.join(', ')}`)
  return missing
}
