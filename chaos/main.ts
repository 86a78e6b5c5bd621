import { constants } from 'node:os';
import { commandOf, parseRuns, USAGE } from './command-line.js';
import { printReport } from './print-report.js';
import { runChaos } from './run.js';

const VIOLATION = 1;
const NO_VERDICT = 2;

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
      printReport(report, (performance.now() - startedAt) / 1000);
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
