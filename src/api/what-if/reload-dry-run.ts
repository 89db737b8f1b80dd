import { type ReloadImpact, reloadImpact } from '../../observe/dry-run/dry-run.js'
import { Slices } from '../../pacing/slices.js'
import type { ApiContext, NextConfig } from '../context.js'
import { offlineBroker } from './offline-broker.js'

export type DryRun = Omit<NextConfig, 'config' | 'access'> & ReloadImpact & { file?: string; plugins: string[] }

/** Holds the config file against the live sessions and the last `sinceMs` of recorded traffic. */
export async function reloadDryRun(context: ApiContext, sinceMs: number, signal: AbortSignal): Promise<DryRun> {
  const { config, access, ...changes } = await context.nextConfig()
  const { broker } = context
  const until = await broker.turn.run(() => broker.turn.wall)
  const impact = await reloadImpact(
    broker,
    [offlineBroker(context.config, context.access), offlineBroker(config, access)],
    context.recorder.source,
    { since: Math.max(0, until - sinceMs), until },
    new Slices(signal),
    signal,
  )
  return { file: config.file, ...changes, ...impact, plugins: config.plugins.map(({ name }) => name) }
}
