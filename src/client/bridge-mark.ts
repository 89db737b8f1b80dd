/** The user property by which a bridge knows a message that it has carried before. */
export const BRIDGE_MARK = 'hubctl-bridge'
