/**
 * Reads lines of "pid state parent group session", and prints the live processes that are in `known`, descend from
 * one that is, or are in its session. The watchdog and its own children are left out.
 */
const FIND_TREE = `
function isWatchdog(pid, steps) {
  for (steps = 0; steps < 8 && pid != watchdog && (pid in parent); steps++) pid = parent[pid]
  return pid == watchdog
}
{ state[$1] = $2; parent[$1] = $3; session[$1] = $5 }
END {
  for (count = split(known, roots); count > 0; count--) tree[roots[count]] = 1
  do {
    grew = 0
    for (pid in parent) if (!(pid in tree) && ((parent[pid] in tree) || (session[pid] in tree))) grew = tree[pid] = 1
  } while (grew)
  for (pid in tree) if ((pid in parent) && state[pid] !~ /^Z/ && !isWatchdog(pid)) printf "%s ", pid
}`

/** Slim Linux images have no `ps`. The pid comes from the file's name, since a process can put any text in the file. */
const LIST_PROCESSES =
  process.platform === 'linux'
    ? String.raw`grep -as '' /proc/[0-9]*/stat | sed -n 's|^/proc/\([0-9]*\)/.*) |\1 |p'`
    : 'ps -A -o pid= -o state= -o ppid= -o pgid= -o pgid='

/**
 * Forks a watchdog that reads file descriptor 3, then execs the program in "$@". A line read there gives the seconds
 * between SIGTERM and SIGKILL. If it closes with no line, the owner has died, and the tree is killed at once.
 * It is a shell script because it must outlive the owner, and a second Node process per command is too expensive.
 * Killing the process group would not be enough: `timeout` and job control start groups of their own.
 */
export const WATCHDOG_SCRIPT = `(
  trap '' HUP INT TERM
  PATH=/usr/bin:/bin:$PATH LC_ALL=C; export LC_ALL
  read -r grace <&3
  watchdog=$(exec /bin/sh -c 'echo $PPID') found=
  scan() {
    found=$(${LIST_PROCESSES} | awk -v watchdog="$watchdog" -v known="$$ $found" '${FIND_TREE}')
    [ -n "$found" ]
  }
  if scan && [ -n "$grace" ]; then
    kill -s TERM $found
    sleep "$grace" & timer=$!
    while scan && kill -0 $timer; do sleep 0.04; done
  fi
  for pass in 1 2 3; do [ -n "$found" ] && { kill -s KILL $found; scan; }; done
  kill -s KILL 0
) </dev/null >/dev/null 2>&1 &
exec "$@" 3<&-`
