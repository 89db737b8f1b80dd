import { setFlagsFromString } from 'node:v8'

/** Suits V8 to a broker. It affects the whole process, so `serve` calls it and `createHub` does not. */
export function tuneRuntime(): void {
  // The fast path is many small methods, and V8's usual budget stops inlining them halfway.
  setFlagsFromString('--max-inlined-bytecode-size=1000')
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=1800')
}
