/** The user property by which a bridge recognises a message that it has forwarded before. */
export const BRIDGE_MARK = 'hubctl-bridge'
