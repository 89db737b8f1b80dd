const RELOAD = 'and run `hubctl reload`'

/**
 * What cures a denied publish, will or filter, going by the reason that it was denied with. A permit is not always it.
 * `correct` says what the client could change instead.
 */
export function denialFix(reason: string, action: 'pub' | 'sub', correct: string): string {
  if (reason.includes('only the broker publishes')) return `${correct}: no permit allows publishing under $SYS.`
  if (/(^|is denied: )deny /.test(reason))
    return `${correct}, or narrow that deny ${RELOAD}. A deny overrules every permit.`
  if (/(^|is denied: )plugin /.test(reason)) return `${correct}, or change what that plugin allows.`
  return `${correct}, or give the user a ${action} permit for it ${RELOAD}.`
}

export function filterFix(reason: string): string {
  if (reason.startsWith('the filter ')) return 'Have the client use a filter with fewer levels.'
  const limit = /\((limits\.\w+)\)$/.exec(reason)?.[1]
  if (limit !== undefined) return `Have the client subscribe to fewer filters, or raise ${limit} ${RELOAD}.`
  if (reason.startsWith('its filters have ')) return 'Spread the filters over several clients.'
  return denialFix(reason, 'sub', 'Have the client use a filter that lies within its permits')
}
