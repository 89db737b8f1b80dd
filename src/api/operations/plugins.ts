import { z } from 'zod'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { operation } from '../operation.js'
import { notFound } from '../protocol.js'

const pluginName = z.strictObject({ name: z.string().describe('Its name in the config') })

function configured({ config }: ApiContext, name: string): string {
  const names = config.plugins.map((plugin) => plugin.name)
  if (names.includes(name)) return name
  const known = names.length > 0 ? `It names: ${names.join(', ')}. ` : ''
  throw notFound(`The config names no plugin ${name}`, `${known}Add one under plugins, then run hubctl reload.`)
}

export const plugins = {
  'plugins.list': operation({
    method: 'GET',
    path: '/v1/plugins',
    summary: 'The plugins that the config names',
    input: noInput,
    run: ({ plugins }) => plugins.list(),
  }),
  'plugins.load': operation({
    method: 'POST',
    path: '/v1/plugins/{name}/load',
    summary: 'Load a plugin from its file, in place of the running one if there is one',
    input: pluginName,
    run: (context, { name }) => context.plugins.load(configured(context, name)),
  }),
  'plugins.unload': operation({
    method: 'POST',
    path: '/v1/plugins/{name}/unload',
    summary: 'Unload a plugin, and disconnect the clients that it let in',
    input: pluginName,
    run: (context, { name }) => context.plugins.unload(configured(context, name)),
  }),
  'plugins.call': operation({
    method: 'POST',
    path: '/v1/plugins/{name}/operations/{operation}',
    summary: 'Run an operation that a plugin added',
    input: pluginName.extend({ operation: z.string(), args: z.array(z.string()).default([]) }),
    run: async (context, { name, operation, args }, signal) => ({
      result: await context.plugins.call(configured(context, name), operation, args, signal),
    }),
  }),
}
