export const CAPTURE = /\{(\d+)\}/g

/** The index of each level of a filter that is a wildcard. */
export function wildcardLevels(filter: string): number[] {
  const levels = filter.split('/')
  return levels.map((_, index) => index).filter((index) => levels[index] === '+' || levels[index] === '#')
}
