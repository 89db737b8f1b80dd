import { findConfigFile, loadConfig } from '../config/load.js'
import { offlineHub } from '../observe/route-test/offline.js'
import { type RouteAnswer, type RouteQuestion, routeTest } from '../observe/route-test/route-test.js'
import { Slices } from '../pacing/slices.js'

/** The `route-test` operation, answered from a config file in this process. */
export function routeTestOffline(file: string | undefined, question: RouteQuestion): Promise<RouteAnswer> {
  return routeTest(offlineHub(loadConfig(findConfigFile(file)).config), question, new Slices())
}
