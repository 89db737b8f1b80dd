// Loaded into `hubctl serve` with --import: each commit takes at least SLOW_DISK_MS, as on flash storage.
import { setTimeout as sleep } from 'node:timers/promises'
import { LmdbStore } from '../../dist/src/store/lmdb-store.js'

const { commit } = LmdbStore.prototype
LmdbStore.prototype.commit = async function (writes) {
  await sleep(Number(process.env.SLOW_DISK_MS))
  return commit.call(this, writes)
}
