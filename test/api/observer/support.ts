import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { observedLive } from '../../../src/api/observer/observed.js'
import { openFile } from '../../../src/api/observer/open-file.js'
import { ObserverServer } from '../../../src/api/observer/server.js'
import { Observer } from '../../../src/observe/observer/observer.js'
import { tempFolder } from '../../support/cli.js'

export const NIGHT = Date.parse('2026-05-04T03:00:00Z')
let ids = 0

export const event = (at, type, more = {}) => ({ type, time: new Date(at).toISOString(), node: 'n1', ...more })

export const message = (at, topic, payload, more = {}) =>
  event(at, 'message', {
    id: `n1:${++ids}`,
    topic,
    payload,
    size: payload.length,
    qos: 0,
    retain: false,
    from: { kind: 'client', clientId: 'pump' },
    outcome: 'no-subscribers',
    deliveries: [],
    ...more,
  })

export const connected = (at, clientId, more = {}) =>
  event(at, 'connected', { clientId, mqtt: '5.0', keepalive: 60, expiry: 0, cleanStart: true, resumed: false, ...more })

export const disconnected = (at, clientId, code = 'connection-lost') =>
  event(at, 'disconnected', { clientId, code, reason: `it ended with ${code}`, connectedMs: 1, waiting: 0 })

export function savedTrace(lines, text = lines.map((line) => `${JSON.stringify(line)}\n`).join('')) {
  const file = join(tempFolder(), 'trace.jsonl')
  writeFileSync(file, text)
  return file
}

export function serve(observed) {
  const server = new ObserverServer(observed)
  onTestFinished(() => server.stop())
  return server
}

export const serveLines = async (lines) => serve(await openFile(savedTrace(lines)))

export function serveLive(info = {}) {
  const observer = new Observer({ kind: 'proxy', name: 'n1', of: 'mqtt://upstream', blindSpots: [], ...info })
  return { observer, client: serve(observedLive(observer)).client }
}
