import { createRequire } from 'node:module'

/** The build puts this file one folder deeper. */
const MANIFEST = import.meta.url.endsWith('.ts') ? '../package.json' : '../../package.json'

export const version = (): string => createRequire(import.meta.url)(MANIFEST).version
