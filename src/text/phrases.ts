/** Such as "a, b and 3 more", given the first few names and the total count. */
export const andMore = (first: string[], total: number): string =>
  `${first.join(', ')}${total > first.length ? ` and ${total - first.length} more` : ''}`

/** An IPv6 address goes in brackets. */
export const withPort = (host: string, port: number): string => `${host.includes(':') ? `[${host}]` : host}:${port}`

export const isoTime = (ms: number): string => new Date(ms).toISOString()
