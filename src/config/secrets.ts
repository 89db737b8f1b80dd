export const HIDDEN = '(hidden)'
/** A plugin's options may hold secrets under any name. */
const SECRET_KEYS = ['password', 'token', 'tokens', 'secret', 'options']

function hideSecret(key: string, value: unknown): unknown {
  if (value && SECRET_KEYS.includes(key)) return HIDDEN
  if (typeof value !== 'string') return value
  // A URL may hold a login before its host, and a token in its query.
  return value
    .replace(/^(\s*[a-z]+:\/\/)[^/?]*@/i, `$1${HIDDEN}@`)
    .replace(/^(\s*[a-z]+:\/\/[^?]*\?).+/is, `$1${HIDDEN}`)
}

/** A config, or any part of one, as JSON with every password, hash, token and plugin option hidden. */
export const jsonWithoutSecrets = (config: object): string => JSON.stringify(config, hideSecret)
