/**
 * Options for connecting to a host name. By default Node tries each address except the last for only 250 ms. That is
 * less than a TCP handshake takes on a cellular link, and the last address is often an IPv6 one with no route.
 */
export const DUAL_STACK = { autoSelectFamilyAttemptTimeout: 4000 }
