import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { messageOf } from '../core/events.js';
import { UNSTORED_HEADERS } from '../core/format/result.js';
import { isPassing } from '../core/framework.js';
import type { Resolution } from '../core/operator/operator.js';
import { hasJsonType, JSON_TYPE, oversizedNumberIn } from '../core/operator/typed-input.js';
import { parseHeaders, type TypedHeaders } from '../core/operator/typed-input.js';
import type { Arguments } from './arguments.js';
import { badUsage, quote } from './failure.js';
import type { OptionName } from './options.js';

type Content = 'body' | 'value';

async function bytesOf(args: Arguments, name: Content): Promise<Buffer> {
  const text = args.text(name)!;
  if (!text.startsWith('@')) return Buffer.from(text);
  const source = text === '@-' ? buffer(process.stdin) : readFile(text.slice(1));
  return source.catch((error: unknown) =>
    badUsage(`--${name} names a file that cannot be read: ${messageOf(error)}.`),
  );
}

/** Text that is known to be JSON. */
async function jsonOf(args: Arguments, name: Content): Promise<string> {
  const bytes = await bytesOf(args, name);
  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes).trim();
  } catch {
    badUsage(`--${name} is not UTF-8. Save the file as UTF-8.`);
  }
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    const orElse =
      args.has('step') || name === 'value'
        ? ''
        : ", or name its type: --header 'Content-Type: text/plain'";
    return badUsage(
      `--${name} is not JSON (${messageOf(error)}). Write it as '{"id":7}' or '"text"', or read it with @FILE${orElse}.`,
    );
  }
}

async function valueOf(args: Arguments, name: Content): Promise<unknown> {
  const text = await jsonOf(args, name);
  const number = oversizedNumberIn(text);
  if (!number) return JSON.parse(text);
  return badUsage(
    `--${name} holds ${number}, which a JavaScript number cannot hold. Put it in quotes.`,
  );
}

function headersOf(args: Arguments): TypedHeaders {
  const headers = parseHeaders(args.texts('header'), (line) =>
    badUsage(`--header takes 'Name: value' on one line, but got ${quote(line)}.`),
  );
  const unstored = Object.keys(headers).find((name) => UNSTORED_HEADERS.has(name));
  return unstored ? badUsage(`A saved reply has no ${unstored}. Leave that header out.`) : headers;
}

/** The body stays as it was typed: parsing and printing it would round long numbers. */
async function replyOf(args: Arguments, status: number): Promise<Resolution> {
  const headers = headersOf(args);
  if (!args.has('body')) return { status, headers };
  if (status === 204 || status === 304) badUsage(`A ${status} has no body. Leave --body out.`);
  headers['content-type'] ??= JSON_TYPE;
  const body = hasJsonType(headers)
    ? Buffer.from(await jsonOf(args, 'body'))
    : await bytesOf(args, 'body');
  return { status, headers, body };
}

async function declineOf(args: Arguments, step: string, status: number): Promise<Resolution> {
  if (status < 400 || status > 499 || isPassing(status)) {
    badUsage(
      "A step's --status is a 4xx other than 408, 425 and 429. For a success, give --value.",
    );
  }
  return args.has('body') ? { step, status, body: await valueOf(args, 'body') } : { step, status };
}

function refuseWith(args: Arguments, name: OptionName, ...others: OptionName[]): void {
  const [other] = args.among(...others);
  if (args.has(name) && other) badUsage(`--${name} does not go with --${other}. Leave one out.`);
}

export async function resolutionFrom(args: Arguments): Promise<Resolution> {
  refuseWith(args, 'erase', 'status', 'body', 'header', 'value', 'step');
  refuseWith(args, 'value', 'status', 'body', 'header');
  refuseWith(args, 'step', 'header');
  if (args.has('erase')) return { erase: true };
  const step = args.text('step');
  if (args.has('value')) {
    const value = await valueOf(args, 'value');
    return step === undefined ? { value } : { step, value };
  }
  const status = args.wholeNumber('status', 200, 599);
  if (status === undefined) {
    badUsage(
      'Give the outcome: --status with --body for a reply, --value for a step or another result, or --erase.',
    );
  }
  return step === undefined ? replyOf(args, status) : declineOf(args, step, status);
}
