// A thread that `deriveInThread` starts. If a hash throws, the thread ends with that error.
import { pbkdf2Sync, scryptSync } from 'node:crypto'
import { parentPort } from 'node:worker_threads'
import { type HashRequest, MAX_HASH_BYTES } from './slow-hash.js'

/** bcrypt ignores the rest of a longer password. */
const BCRYPT_PASSWORD_BYTES = 72

async function derive({ hash, password }: HashRequest): Promise<Uint8Array> {
  const { salt, length } = hash
  if (hash.algorithm === 'pbkdf2') return pbkdf2Sync(password, salt, hash.rounds, length, hash.digest)
  if (hash.algorithm === 'scrypt')
    return scryptSync(password, salt, length, { N: 2 ** hash.ln, r: hash.r, p: hash.p, maxmem: 2 * MAX_HASH_BYTES })
  const { argon2id, bcrypt } = await import('hash-wasm')
  // hash-wasm refuses an empty password, which matches nothing anyway.
  const common = { password: password.length > 0 ? password : Uint8Array.of(0), salt, outputType: 'binary' } as const
  if (hash.algorithm === 'argon2id') {
    const { memoryKiB, rounds, lanes } = hash
    return argon2id({ ...common, memorySize: memoryKiB, iterations: rounds, parallelism: lanes, hashLength: length })
  }
  const used = common.password.subarray(0, BCRYPT_PASSWORD_BYTES)
  return (await bcrypt({ ...common, password: used, costFactor: hash.logRounds })).slice(0, length)
}

parentPort?.on('message', async (request: HashRequest) => parentPort?.postMessage(await derive(request)))
