import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { expect, onTestFinished } from 'vitest'
import { connectClient, eventually, startHub } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'

/** Starts nodes in this process, and waits until each knows the others. `inputs` has config keys by node, or `all`. */
export async function startNodes(names, inputs = {}) {
  const nats = await startNats()
  const nodes = {}
  for (const name of names) nodes[name] = await startHub(nodeConfig(nats, name, { ...inputs.all, ...inputs[name] }))
  await eventually(() => {
    for (const { hub } of Object.values(nodes)) expect(hub.cluster.nodeNames).toEqual(names)
  })
  return { nats, ...nodes }
}

export async function subscribed({ url }, clientId, filters, options = {}) {
  const client = await connectClient(url, { clientId, ...options })
  await client.subscribeAsync(filters, { qos: 1 })
  return client
}

/** Leaves a persistent session behind. */
export async function subscribeAndLeave(node, clientId, filters) {
  await (await subscribed(node, clientId, filters, { clean: false })).endAsync()
  await eventually(() => expect(node.broker.sessions.get(clientId).online).toBe(false))
}

/** A proxy to the first NATS server. While it is cut, connections stay open but no data gets through. */
export async function startCable({ urls }) {
  const sockets = new Set()
  let cut = false
  const server = createServer((near) => {
    const far = connect(Number(new URL(urls[0]).port), '127.0.0.1')
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from)
      from.on('data', (bytes) => cut || to.write(bytes))
      from.on('error', () => {}).on('close', () => to.destroy())
    }
  })
  const hangUp = () => {
    for (const socket of sockets) socket.destroy()
  }
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => hangUp(server.close()))
  return {
    urls: [`nats://127.0.0.1:${server.address().port}`],
    cut() {
      cut = true
    },
    mend() {
      hangUp()
      cut = false
    },
  }
}
