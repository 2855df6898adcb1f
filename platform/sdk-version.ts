// Each entry point imports this first. Two versions of Temporal's SDK in one process crash as the second one loads,
// with an error about protobuf names that mentions neither.
import { createRequire } from 'node:module'
import { resolve, sep } from 'node:path'
import clientManifest from '@temporalio/client/package.json' with { type: 'json' }
import { FermataError } from '../common/util/errors.ts'

const PACKAGES = ['@temporalio/worker', '@temporalio/client']
const REQUIRED_VERSION = clientManifest.version
const entryPath = resolve(process.argv[1] ?? 'index.js')
// A script inside this package is no application, whatever it has installed beside it.
// In a CommonJS bundle, `import.meta` is empty.
const isOwnScript = import.meta.dirname && entryPath.startsWith(resolve(import.meta.dirname, '../..') + sep)
const requireFromApplication = createRequire(isOwnScript ? import.meta.filename : entryPath)

function getVersion(name: string): string | undefined {
  try {
    return requireFromApplication(`${name}/package.json`).version
  } catch {
    return undefined
  }
}

const mismatchedPackage = PACKAGES.find((name) => (getVersion(name) ?? REQUIRED_VERSION) !== REQUIRED_VERSION)
if (mismatchedPackage) {
  const message = `Fermata needs Temporal's SDK at ${REQUIRED_VERSION}, and this application has ${mismatchedPackage} ${getVersion(mismatchedPackage)}. One process cannot load both. Set each of its @temporalio packages to exactly ${REQUIRED_VERSION}.`
  if (requireFromApplication.resolve(mismatchedPackage) in requireFromApplication.cache)
    throw new FermataError('SDK_VERSION_MISMATCH', message)
  // It may never load that copy. If it does, it crashes before `process.emitWarning` would print.
  console.warn(message)
}
