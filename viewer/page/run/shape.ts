/** For each task, the indexes of its dependencies. */
export type Needs = number[][]

export function listDependents(needs: Needs): Needs {
  const dependents: Needs = needs.map(() => [])
  for (const [task, own] of needs.entries()) for (const need of own) dependents[need]?.push(task)
  return dependents
}

/** Groups tasks by the length of their longest dependency chain. */
export function computeStages(needs: Needs): number[][] {
  const dependents = listDependents(needs)
  const unmet = needs.map((own) => own.length)
  const stages: number[][] = []
  let stage = [...needs.keys()].filter((task) => unmet[task] === 0)
  while (stage.length > 0) {
    stages.push(stage)
    const freed = stage.flatMap((task) => dependents[task] ?? []).filter((task) => --(unmet[task] as number) === 0)
    stage = freed.sort((a, b) => a - b)
  }
  return stages
}

/** Returns `centre`, and up to `each` of its nearest ancestors and `each` of its nearest descendants. */
export function getNeighbourhood(needs: Needs, centre: number, limit: number): number[] {
  const findNearest = (links: Needs): number[] => {
    const found = new Set([centre])
    for (const task of found) for (const next of links[task] ?? []) if (found.size <= limit) found.add(next)
    return [...found]
  }
  return [...new Set([...findNearest(needs), ...findNearest(listDependents(needs))])].sort((a, b) => a - b)
}
