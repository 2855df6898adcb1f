// Writes the package, as it was last built, to the tarball that the argument names.
import { writeFileSync } from 'node:fs'
import { packOwnPackage } from '../dist/cli/init/package.js'

const [outputPath] = process.argv.slice(2)
if (!outputPath) throw new Error('Usage: node scripts/pack.ts OUTPUT_PATH')
writeFileSync(outputPath, packOwnPackage().bytes)
