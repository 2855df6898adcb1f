declare module 'pidusage' {
  /** `ctime` is the process's CPU time in milliseconds. */
  export default function pidusage(pid: number): Promise<{ ctime: number }>
}
