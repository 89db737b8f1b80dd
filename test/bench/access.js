// The cost of loading a large config, of permits and of logins. After a build: node --expose-gc test/bench/access.js
import { hashPassword } from '../../dist/src/auth/password.js'
import { createAccess } from '../../dist/src/auth/rules.js'
import { configFrom, parseConfig } from '../../dist/src/config/load.js'
import { Topic } from '../../dist/src/topics/topic.js'
import { cpuMs } from './cpu.js'

const password = await hashPassword('test')
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n))

async function each(name, runs, work) {
  const loop = () => {
    for (let n = 0; n < runs; n++) work()
  }
  loop()
  console.log(`${name}: ${(((await cpuMs(loop)) * 1e6) / runs).toFixed(0)} ns`)
}

const userText = (n) => `  - username: user${n}
    password: '${password}'
    permissions:
      - {action: pub, permit: ['in/${n}/#']}
      - {action: sub, permit: ['out/${n}/#', 'all/%c']}
`
const routeText = (n) => `  - {source: {topic: 'in/${n}/+'}, target: {topic: 'out/${n}/{1}'}}\n`
for (const count of [10_000, 100_000]) {
  const yaml = `principals:\n${times(count, userText).join('')}subscriptions:\n${times(count, routeText).join('')}`
  console.log(`load ${count} users and routes: ${(await cpuMs(() => parseConfig(yaml, 'big.yml'))).toFixed(0)} ms`)
}

const accessWith = (permit, deny) =>
  createAccess(
    configFrom({ principals: [{ username: 'u', password, permissions: [{ action: 'pub', permit, deny }] }] }),
  )
const many = accessWith(
  times(1000, (n) => `plant/line${n}/%c/#`),
  ['plant/+/+/keys'],
)
const topic = Topic.of('plant/line500/device/temperature')
const cases = { open: createAccess(configFrom({})), 'permit #': accessWith(['#']), '1,000 rules': many }
for (const [name, access] of Object.entries(cases)) {
  const permits = access.permitsOfUser('u', 'device')
  await each(`mayPublish, ${name}`, 5_000_000, () => permits.mayPublish(topic))
}
const stranger = many.permitsOfUser('u', 'stranger')
await each('explain a denial, 1,000 rules', 50_000, () => stranger.explainPublish(topic))

gc()
const heapBefore = process.memoryUsage().heapUsed
const clients = times(10_000, (n) => many.permitsOfUser('u', `device-${n}`))
gc()
console.log(`permits of a client: ${Math.round((process.memoryUsage().heapUsed - heapBefore) / clients.length)} bytes`)

const logIn = (n) => {
  const peer = { address: `10.0.${n >> 8}.${n & 255}` }
  return many.login({ clientId: `device-${n}`, username: 'u', password: Buffer.from('test'), peer }, () => false)
}
console.log(`5,000 logins, one scrypt password: ${(await cpuMs(() => Promise.all(times(5000, logIn)))).toFixed(0)} ms`)
