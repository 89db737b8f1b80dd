import { existsSync } from 'node:fs'
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { RecorderConfig } from '../config/config.js'
import { systemCause } from '../config/formats/text-file.js'
import { BirthLog } from '../observe/payloads/birth-log.js'
import { LineInput } from '../observe/recorder/line-input.js'
import { Recorder } from '../observe/recorder/recorder.js'
import { PROXY_MARK } from '../observe/source/event-source.js'
import { Folder } from '../store/folder.js'
import { ProcessLock } from '../store/process-lock.js'
import { messageOf, UserError } from '../text/user-error.js'

const OTHER_FOLDER = 'Give this proxy a --name or --data folder of its own, or keep no recording with --record 0.'

export interface RecordingOptions {
  dir: string
  name: string
  settings: RecorderConfig
}

export interface ProxyRecording {
  recorder: Recorder
  input: LineInput
  births: BirthLog
  stop(): Promise<void>
}

/** Records in a data folder, which it holds alone until `stop`. */
export async function startRecording(
  { dir, name, settings }: RecordingOptions,
  warn: (text: string) => void,
): Promise<ProxyRecording> {
  const lock = await lockFolder(new Folder(dir))
  const failed = (why: unknown): void => warn(`The recording in ${dir} cannot be written: ${why}`)
  const log = { warn: ({ why }: { why?: unknown }) => failed(why) }
  const recorder = new Recorder({ dir, name, settings, log, proxy: true })
  const births = new BirthLog({
    folder: dir,
    keeps: () => settings.payloads,
    failed: (error) => failed(messageOf(error)),
  })
  await recorder.start()
  async function stop(): Promise<void> {
    await Promise.all([recorder.stop(), births.save()])
    await lock.close()
  }
  return { recorder, input: new LineInput(recorder), births, stop }
}

async function lockFolder({ dir, store, locks, brokerLock }: Folder): Promise<ProcessLock> {
  if (existsSync(store)) throw new UserError(`${dir} is a broker's data folder`, OTHER_FOLDER)
  try {
    await mkdir(locks, { recursive: true, mode: 0o700 })
    await writeFile(join(dir, PROXY_MARK), 'This folder holds the recording of a hubctl proxy.\n')
  } catch (error) {
    throw new UserError(`Cannot record in ${dir}: ${systemCause(error)}`, OTHER_FOLDER)
  }
  const lock = await ProcessLock.open(brokerLock)
  const holder = lock.acquireExclusive()
  if (holder === undefined) return lock
  await lock.close()
  throw new UserError(`Another proxy (pid ${holder}) is recording in ${dir}`, OTHER_FOLDER)
}
