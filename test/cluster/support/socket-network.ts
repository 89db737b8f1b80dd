import { connect } from 'node:net'
import { onTestFinished } from 'vitest'

const PINGREQ = Buffer.of(0xc0, 0)
/** A client gives up on a node that has been silent for this long, before and after CONNACK. */
const CONNECT_TIMEOUT_MS = 16_000
const SILENCE_TIMEOUT_MS = 3000

/** The `network` for roaming clients, on real sockets. It stops when the test ends. */
export function socketNetwork(pickPort) {
  const sockets = new Set()
  let ended = false
  onTestFinished(() => {
    ended = true
    for (const socket of sockets) socket.destroy()
  })
  return {
    now: () => performance.now(),
    after: (ms, task) => setTimeout(() => ended || task(), ms),
    dial(received, closed) {
      const socket = connect({ host: '127.0.0.1', port: pickPort(), noDelay: true })
      let heardAt = performance.now()
      const watch = setInterval(() => {
        const answered = socket.bytesRead > 0
        if (performance.now() - heardAt > (answered ? SILENCE_TIMEOUT_MS : CONNECT_TIMEOUT_MS)) socket.destroy()
        else if (answered) socket.write(PINGREQ)
      }, 1000)
      sockets.add(socket)
      socket.on('data', (bytes) => {
        heardAt = performance.now()
        received(bytes)
      })
      socket.on('error', () => {})
      return socket.on('close', () => {
        clearInterval(watch)
        sockets.delete(socket)
        closed()
      })
    },
  }
}
