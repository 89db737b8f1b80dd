import type { Finding, FindingCode } from './findings.js'

/** The usual fixes name hubctl's config keys and commands, which mean nothing for another broker. */
const FIXES: Partial<Record<FindingCode, string>> = {
  'login-refused': "Correct the client's user name, password and id, or the broker's users and rules.",
  'denied-publish': "Correct the client's topic, or allow it in the broker's access rules.",
  'denied-subscribe': "Narrow the filter, or allow it in the broker's access rules.",
  'limit-reached': "Look in the broker's log for the limit, and raise it or find what is using it up.",
  dropping: "Look in the broker's log for why it refuses them.",
  'wrong-transport': "Match the client's port, TLS and WebSocket settings to the listener.",
  'retained-command': 'Publish an empty retained message to that topic, and have commands sent without retain.',
}

export const forAnotherBroker = (finding: Finding): Finding => ({ ...finding, fix: FIXES[finding.code] ?? finding.fix })
