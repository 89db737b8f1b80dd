// The longest stretch of CPU time for which a reload holds the event loop: `node test/bench/reload.js [USERS]`. Needs the build, and Linux.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { loadConfig } from '../../dist/src/config/load.js'
import { Hub } from '../../dist/src/hub.js'

const count = Number(process.argv[2] ?? 10_000)
const folder = mkdtempSync(join(tmpdir(), 'hubctl-'))
const file = join(folder, 'hubctl.yml')
const each = (line) => Array.from({ length: count }, (_, index) => line(index)).join('\n')
const threadMs = () => Number.parseInt(readFileSync('/proc/thread-self/schedstat', 'latin1'), 10) / 1e6

function writeConfig(version) {
  const permissions = (n) => `[{action: pub, permit: ['d/${n}/#', v/${version}]}, {action: sub, permit: ['c/${n}/#']}]`
  const user = (n) => `  - {username: u${n}, password: '${`${n}`.padStart(64, 'a')}', permissions: ${permissions(n)}}`
  const route = (n) => `  - {source: {topic: 'd/${n}/+'}, target: {topic: 'c/${n}/${version}'}}`
  const rest = `listen: ['tcp://127.0.0.1:0']\nlogger: {level: error}\nstorage: {dir: ${folder}/data}`
  writeFileSync(file, `${rest}\nprincipals:\n${each(user)}\nsubscriptions:\n${each(route)}\n`)
}

writeConfig(0)
const hub = await Hub.start(loadConfig(file).config)
for (const version of [1, 2, 2]) {
  writeConfig(version)
  let [longest, last] = [0, threadMs()]
  const look = () => {
    const now = threadMs()
    longest = Math.max(longest, now - last)
    last = now
  }
  const timer = setInterval(look, 1)
  const started = performance.now()
  const { changed } = await hub.reload()
  look()
  clearInterval(timer)
  const took = Math.round(performance.now() - started)
  console.log(`${changed.length} changes in ${took} ms; the longest stretch was ${Math.round(longest)} ms`)
}
await hub.stop()
rmSync(folder, { recursive: true })
