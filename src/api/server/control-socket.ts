import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { rm } from 'node:fs/promises'
import { connect, createServer, type Server, type Socket } from 'node:net'
import { join } from 'node:path'
import { listSockets, makeSocketFolder } from '../socket-folder.js'

/** Listens on a new socket in the user's private folder. Connections arrive paused. */
export async function openControlSocket(accept: (socket: Socket) => void): Promise<Server> {
  const path = join(makeSocketFolder(), `${process.pid}-${randomBytes(4).toString('hex')}.sock`)
  await removeStaleSockets()
  const server = createServer({ pauseOnConnect: true }, accept).listen(path)
  await once(server, 'listening')
  return server
}

/** Both checks are needed: a starting broker refuses connections, and one in another container has no pid here. */
async function removeStaleSockets(): Promise<void> {
  for (const { path, pid } of listSockets()) {
    if (!isAnotherProcess(pid) && (await refuses(path))) await rm(path, { force: true })
  }
}

function isAnotherProcess(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0)
  } catch {
    return false
  }
}

async function refuses(path: string): Promise<boolean> {
  const socket = connect(path)
  const failure = await once(socket, 'connect').then(
    () => undefined,
    (error: NodeJS.ErrnoException) => error.code,
  )
  socket.destroy()
  return failure === 'ECONNREFUSED'
}
