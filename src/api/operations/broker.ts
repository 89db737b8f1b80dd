import { z } from 'zod'
import { operation } from '../operation.js'

export const broker = {
  identity: operation({
    method: 'GET',
    path: '/v1/identity',
    summary: 'Which broker this is',
    input: z.strictObject({}),
    run: ({ config, listeners }) => ({
      name: config.name,
      pid: process.pid,
      configFile: config.file,
      dataFolder: config.storage.dir,
      listeners: listeners.list().map(({ url }) => url),
    }),
  }),
}
