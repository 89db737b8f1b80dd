import { dirname, isAbsolute, join } from 'node:path'
import { DEFAULT_CONFIG_FILE, loadConfig } from '../../config/load.js'
import { readTestFile } from '../../observe/route-test/cases.js'
import { runCases, type TestResult } from '../../observe/route-test/run-cases.js'
import { Slices } from '../../pacing/slices.js'
import { offlineBroker } from './offline-broker.js'

export interface FileResult extends TestResult {
  file: string
  config: string
}

/** Runs a test file against the config that it names, or against `instead`. */
export async function runTestFile(file: string, instead?: string): Promise<FileResult> {
  const { config: named = DEFAULT_CONFIG_FILE, cases } = readTestFile(file)
  const config = instead ?? (isAbsolute(named) ? named : join(dirname(file), named))
  return { file, config, ...(await runCases(offlineBroker(loadConfig(config).config), cases, new Slices())) }
}
