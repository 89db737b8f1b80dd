import type { Entry } from '../auth/registry/entries.js'
import type { Registry } from '../auth/registry/registry.js'
import { REGISTRY_TABLES, type Store } from '../broker/ports/store.js'
import { throwDamage } from '../store/faults.js'
import { withReadOnlyStore } from '../store/read-only.js'
import { readContents } from '../store/redo/recovery.js'

/** Adds a store's users and bans to the registry. */
export async function loadEntries(registry: Registry, store: Pick<Store, 'read'>): Promise<void> {
  for (const table of REGISTRY_TABLES)
    for await (const rows of store.read(table))
      for (const { key, value } of rows) registry.merge(JSON.parse(value.toString()) as Entry, key)
}

/** The same from a data folder, without opening it for writing. */
export async function loadEntriesOfFolder(registry: Registry, dir: string): Promise<void> {
  await withReadOnlyStore(dir, async (file, folder) => {
    const contents = await readContents(folder, file, throwDamage)
    await loadEntries(registry, { read: (table) => contents.rows(table) })
  })
}
