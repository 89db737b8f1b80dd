/** Section 4.7 of the specification, word for word and with no care for speed. */
export function matches(filter, topic) {
  if (topic.startsWith('$') && /^[+#]/.test(filter)) return false
  const walk = ([wanted, ...laterWanted], [level, ...later]) => {
    if (wanted === '#') return true
    if (wanted === undefined || level === undefined) return wanted === level
    return (wanted === '+' || wanted === level) && walk(laterWanted, later)
  }
  return walk(filter.split('/'), topic.split('/'))
}
