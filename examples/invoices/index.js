// Runs main.ts, also from an installed package: Node does not strip types inside node_modules.
import { createJiti } from 'jiti'

await createJiti(import.meta.url, { fsCache: false }).import('./main.ts')
