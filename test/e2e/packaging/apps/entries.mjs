// Prints, for each entry point, the names exported to `require` and to `import`.
import { createRequire } from 'node:module'

const require = createRequire(import.meta.url)
const listNames = (exported) =>
  Object.keys(exported).filter((name) => !/^(default|__esModule|module\.exports)$/.test(name))
const found = {}
for (const entry of process.argv.slice(2)) {
  found[entry] = { required: listNames(require(entry)).sort(), imported: listNames(await import(entry)).sort() }
}
console.log(JSON.stringify(found))
