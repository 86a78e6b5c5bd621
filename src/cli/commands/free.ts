import { change, CHANGE_OPTIONS } from '../change.js';
import type { Command } from '../command.js';

export const free: Command = {
  usage: [
    'free ID... --url URL [--step NAME]',
    'free --key KEY --scope SCOPE --url URL [--step NAME]',
    'free FILTERS --url URL [--step NAME]',
  ],
  about: `Lets the work, or one step, run again. Do it only when you know that it had no
effect, or the effect happens twice. It shows what it will do, and asks.`,
  options: ['step', ...CHANGE_OPTIONS],
  takesRecords: true,
  examples: [
    'free ID --url redis://localhost',
    'free ID --url redis://localhost --step charge',
    "free --handler 'POST /payouts' --older-than 1h --url redis://localhost --yes",
  ],
  run(args, session) {
    const step = args.text('step');
    return change(args, session, step === undefined ? { free: true } : { step, free: true });
  },
};
