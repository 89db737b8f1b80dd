import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { findConfigFile, loadConfig } from '../../config/load.js'
import { type RouteAnswer, type RouteQuestion, routeTest } from '../../observe/route-test/route-test.js'
import { type SubscribeAnswer, type SubscribeQuestion, subscribeTest } from '../../observe/route-test/subscribe-test.js'
import { Slices } from '../../pacing/slices.js'
import { offlineBroker } from './offline-broker.js'

/** The `route-test` operations, answered from a config file and its data folder's users, in this process. */
export async function routeTestOffline(
  file: string | undefined,
  question: RouteQuestion | SubscribeQuestion,
): Promise<RouteAnswer | SubscribeAnswer> {
  const { config } = loadConfig(findConfigFile(file))
  const context = offlineBroker(config)
  // The store's code is slow to load, and most configs that are tested have no data.
  if (existsSync(join(config.storage.dir, 'store.mdb'))) {
    const { loadEntriesOfFolder } = await import('../../registry/stored-entries.js')
    await loadEntriesOfFolder(context.access.registry, config.storage.dir)
  }
  return 'filter' in question
    ? subscribeTest(context, question, new Slices())
    : routeTest(context, question, new Slices())
}
