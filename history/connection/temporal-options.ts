import type { ConnectionOptions, TLSConfig } from '@temporalio/client'
import type { StorageDriver } from '@temporalio/common'
import { loadClientConnectConfig } from '@temporalio/envconfig'
import { isLoopback, parseHttpURL } from '../../common/policy/egress.ts'
import { taskQueueName } from '../../common/protocol/run-input.ts'
import { FermataError, getErrorMessage } from '../../common/util/errors.ts'
import { checkFields } from '../../common/util/fields.ts'
import { type EncryptionOptions, type Key, resolveKeys } from '../encryption/keys.ts'
import { printableText } from './temporal-strings.ts'

/** Omitted options default to the standard `TEMPORAL_*` variables and Temporal's profile file. */
export interface TemporalOptions extends EncryptionOptions {
  address?: string
  namespace?: string
  taskQueue?: string
  apiKey?: string
  tls?: TLSConfig | boolean
  metadata?: Record<string, string>
  /** The URL of the server's Web UI, for links to runs. */
  uiUrl?: string
  /** Stores values that are too large for a payload. By default they are stored in Temporal. */
  storageDriver?: StorageDriver
}

export interface TemporalTarget extends Pick<TemporalOptions, 'taskQueue' | 'uiUrl' | 'storageDriver'> {
  namespace: string
  /** Newest first. Empty when encryption is off. */
  keys: Key[]
  connection: Pick<ConnectionOptions, 'address' | 'tls' | 'metadata'> & { apiKey?: string }
}

export function resolveTarget(options: TemporalOptions = {}): TemporalTarget {
  let configured: ReturnType<typeof loadClientConnectConfig>
  try {
    configured = loadClientConnectConfig()
  } catch (error) {
    throw new FermataError(
      'INVALID_CONFIG',
      `The TEMPORAL_* variables or profile cannot be read: ${getErrorMessage(error)}`,
    )
  }
  const { address, apiKey, tls, metadata } = configured.connectionOptions
  const names = { namespace: options.namespace ?? configured.namespace ?? 'default', taskQueue: options.taskQueue }
  checkFields(
    names,
    { namespace: printableText(255), taskQueue: taskQueueName },
    'INVALID_CONFIG',
    'The temporal option',
  )
  return {
    ...names,
    uiUrl: options.uiUrl,
    keys: resolveKeys(options),
    storageDriver: options.storageDriver,
    connection: {
      address: options.address ?? (address || undefined),
      apiKey: options.apiKey ?? apiKey,
      tls: options.tls ?? tls,
      metadata: options.metadata ?? metadata,
    },
  }
}

export function getAddress(target: TemporalTarget): string {
  return target.connection.address ?? 'localhost:7233'
}

export function isLocalAddress(target: TemporalTarget): boolean {
  const url = parseHttpURL(`http://${getAddress(target)}`)
  return url !== undefined && isLoopback(url)
}
