import { heapGrowth, MIN_HEAP_SAMPLES, type Life } from './audit-processes.js';
import type { Report } from './run.js';

const count = (n: number): string => n.toLocaleString('en-US');
const megabytes = (bytes: number): string => (bytes / 2 ** 20).toFixed(1);

function describeExits(lives: readonly Life[]): string {
  const stopped = lives.filter(({ exit }) => exit);
  if (stopped.length === 0) return 'none';
  const withHooks = stopped.filter(({ hasShutdownHooks }) => hasShutdownHooks).length;
  const slowestMs = Math.max(...stopped.map(({ exit }) => exit!.afterMs));
  return `with shutdown hooks: ${withHooks}, without: ${stopped.length - withHooks}, slowest: ${count(slowestMs)} ms`;
}

function describeHeap(app: string, everyLife: readonly Life[]): string {
  const lives = everyLife.filter((life) => life.app === app);
  // A bar stands for a restart.
  const samples = lives
    .filter(({ heap }) => heap.length > 0)
    .map(({ heap }) => heap.map(megabytes).join(' '))
    .join(' | ');
  if (lives.length > 1) return `${app}, ${lives.length} processes: ${samples}`;
  const growth = heapGrowth(lives[0]!);
  const verdict =
    growth === undefined ? `under ${MIN_HEAP_SAMPLES} samples` : `growth ${megabytes(growth)}`;
  return `${app}, whole run, ${count(lives[0]!.answered)} requests, ${verdict}: ${samples}`;
}

export function printReport(report: Report, seconds: number): void {
  const { lives } = report;
  const requests = [...report.requests.values()].reduce((sum, n) => sum + n, 0);
  const apps = new Set(lives.map(({ app }) => app));
  const rows = {
    keys: `${count(report.keys)} in ${Math.round(seconds)} s`,
    requests: `${count(requests)} (${report.requests.toString()})`,
    faults: report.faults,
    exits: describeExits(lives),
    effects: count(report.effects),
    ...(report.steps && {
      abandoned: `${count(report.steps.abandoned)} after one request`,
      doubts: report.steps.doubts,
    }),
    resolved: `${count(report.settledByOperator)} by the operator`,
    endings: report.endings,
    'heap, MB': Array.from(apps, (app) => describeHeap(app, lives)).join(`\n${' '.repeat(13)}`),
    violations: report.violations,
  };
  for (const [name, value] of Object.entries(rows)) {
    console.log(`  ${name.padEnd(11)}${value.toString()}`);
  }
  for (const example of report.examples) console.log(`    ${example}`);
}
