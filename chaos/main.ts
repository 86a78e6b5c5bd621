import { constants } from 'node:os';
import { runChaos, type Report } from './run.js';
import { parseRuns, USAGE, type Settings } from './settings.js';

const VIOLATION = 1;
const NO_VERDICT = 2;

function commandOf({ mode, keys, seed, sabotage }: Settings): string {
  const flags = `--mode ${mode} --keys ${keys} --seed ${seed}`;
  return `npm run chaos -- ${flags}${sabotage ? ` --sabotage ${sabotage}` : ''}`;
}

function print(report: Report, seconds: number): void {
  const count = (n: number): string => n.toLocaleString('en-US');
  const requests = [...report.requests.values()].reduce((sum, n) => sum + n, 0);
  const rows = {
    keys: `${count(report.keys)} in ${Math.round(seconds)} s`,
    requests: `${count(requests)} (${report.requests.toString()})`,
    faults: report.faults,
    effects: count(report.effects),
    ...(report.steps && {
      abandoned: `${count(report.steps.abandoned)} after one request`,
      doubts: report.steps.doubts,
    }),
    resolved: `${count(report.settledByOperator)} by the operator`,
    endings: report.endings,
    violations: report.violations,
  };
  for (const [name, value] of Object.entries(rows)) {
    console.log(`  ${name.padEnd(11)}${value.toString()}`);
  }
  for (const example of report.examples) console.log(`    ${example}`);
}

async function main(): Promise<number> {
  let runs: ReturnType<typeof parseRuns>;
  try {
    runs = parseRuns(process.argv.slice(2));
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    return NO_VERDICT;
  }
  if (runs === 'help') {
    console.log(USAGE);
    return 0;
  }

  const interrupt = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(name, () => interrupt.abort(128 + constants.signals[name]));
  }
  // Whoever read the output has gone, as after `| head`.
  process.stdout.on('error', () => interrupt.abort(128 + constants.signals.SIGPIPE));

  let exitCode = 0;
  for (const settings of runs) {
    console.log(commandOf(settings));
    const startedAt = performance.now();
    try {
      const report = await runChaos(settings, interrupt.signal, (line) => console.log(`  ${line}`));
      print(report, (performance.now() - startedAt) / 1000);
      const passed = report.violations.size === 0;
      console.log(`${settings.mode}: ${passed ? 'passed' : 'FAILED'}\n`);
      if (!passed) exitCode = VIOLATION;
    } catch (error) {
      if (interrupt.signal.aborted) return interrupt.signal.reason as number;
      console.error(`${settings.mode}: no verdict. ${(error as Error).message}`);
      return exitCode || NO_VERDICT;
    }
  }
  return exitCode;
}

// After an interruption, steps that were under way may still be polling.
process.exit(await main());
