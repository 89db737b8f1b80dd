/**
 * For connections to a host name. Node gives each of its addresses but the last 250 ms, less than a handshake takes on a
 * cellular link, and the last is often an IPv6 address with no route.
 */
export const DUAL_STACK = { autoSelectFamilyAttemptTimeout: 4000 }
