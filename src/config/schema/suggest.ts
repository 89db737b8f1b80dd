/** Counts insertions, deletions, substitutions and swaps of adjacent characters. */
export function editDistance(one: string, other: string): number {
  const rows = [Array.from({ length: other.length + 1 }, (_, column) => column)]
  for (let i = 1; i <= one.length; i++) {
    const row = [i]
    for (let j = 1; j <= other.length; j++) {
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + Number(one[i - 1] !== other[j - 1]))
      if (one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1]) row[j] = Math.min(row[j], rows[i - 2][j - 2] + 1)
    }
    rows.push(row)
  }
  return rows[one.length][other.length]
}

/** What other brokers and their clients call our keys and flags. */
const SYNONYMS = new Map([
  ['users', 'principals'],
  ['routes', 'subscriptions'],
  ['listeners', 'listen'],
  ['port', 'listen'],
  ['tls', 'certificate'],
  ['ssl', 'certificate'],
  ['log', 'logger'],
  ['logging', 'logger'],
  ['user', 'username'],
  ['name', 'username'],
  ['pass', 'password'],
  ['allow', 'permit'],
  ['topics', 'permit'],
  ['acl', 'permissions'],
  ['allow_anonymous', 'anonymous'],
  ['path', 'dir'],
  ['file', 'path'],
  ['host', 'url'],
  ['hub', 'url'],
  ['url', 'hub'],
  ['username', 'user'],
  ['client', 'client-id'],
  ['client-id', 'client'],
])

/** The known key that a misspelt one was probably meant to be. */
export function suggestKey(written: string, known: string[]): string | undefined {
  const key = written.toLowerCase()
  const synonym = SYNONYMS.get(key)
  if (synonym && known.includes(synonym)) return synonym
  let best: string | undefined
  let limit = key.length > 4 ? 3 : 2
  for (const candidate of known) {
    if (Math.abs(candidate.length - key.length) >= limit) continue
    const distance = editDistance(key, candidate.toLowerCase())
    if (distance < limit) [best, limit] = [candidate, distance]
  }
  return best
}
