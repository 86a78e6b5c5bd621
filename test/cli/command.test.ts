import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { build } from 'esbuild';
import { runCommands } from 'nestjs-idempotency-keys';

const MAIN = 'src/cli/main.ts';
const INPUT = 'BEGIN:k1,payloadA##COMPLETE:k1,resultA##BEGIN:k1,payloadA##BEGIN:k1,payloadB';
const LINES = [
  'k1: START',
  'k1: 201 DONE resultA',
  'k1: 200 CACHED resultA',
  'k1: 422 PAYLOAD_MISMATCH',
];
const SUCCESS = { code: 0, stdout: `${LINES.join('\n')}\n`, stderr: '' };

function start(args: string[], input: string | Buffer) {
  const child = spawn(process.execPath, ['--import', 'tsx', MAIN, ...args]);
  child.stdin.end(input);
  return child;
}

async function run(args: string[], input: string | Buffer = '') {
  const child = start(args, input);
  const [stdout, stderr] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  return { code: child.exitCode, stdout, stderr };
}

describe('runCommands', () => {
  it.each([
    ['clean input', INPUT],
    ['a byte-order mark', `\uFEFF${INPUT}`],
    ['a trailing line break', `${INPUT}\r\n`],
    ['leading, doubled and trailing separators', `##${INPUT.replace('##', '####')}##`],
    ['spaces around commands', ` ${INPUT.replaceAll('##', ' ##\t')} `],
    ['spaces around keys', INPUT.replace(':', ' : ').replace(',', ' , ')],
    ['any letter case', INPUT.replace('BEGIN', 'begin').replace('COMPLETE', 'Complete')],
    ['a line break after each separator', INPUT.replaceAll('##', '##\r\n')],
    ['one command a line', INPUT.replaceAll('##', '\n')],
  ])('reads %s', (_, input) => {
    expect(runCommands(input)).toEqual(LINES);
  });

  it('ends the key at the first comma, and keeps the rest as it is', () => {
    expect(runCommands('BEGIN:a:1,x,y##BEGIN:a:1,x,z##COMPLETE:a:1,Paid #7,  é: $&')).toEqual([
      'a:1: START',
      'a:1: 422 PAYLOAD_MISMATCH',
      'a:1: 201 DONE Paid #7,  é: $&',
    ]);
  });

  it('tells keys and payloads apart by letter case, and takes an empty payload', () => {
    expect(runCommands('BEGIN:k,a##BEGIN:k,A##BEGIN:K,')).toEqual([
      'k: START',
      'k: 422 PAYLOAD_MISMATCH',
      'K: START',
    ]);
  });

  it('gives no lines for no commands', () => {
    expect(runCommands(' \n')).toEqual([]);
  });

  it.each(['BEGIN:k1', 'BEGIN: ,x', 'BEGIN k1,x', 'START:k1,x', 'xBEGIN:k1,x'])(
    'gives the position and text of the malformed %p',
    (command) => {
      expect(() => runCommands(`BEGIN:a,x##\n${command}##BEGIN:b,x`)).toThrow(
        `Command 2 is malformed: '${command}'`,
      );
    },
  );
});

describe('the idempotency-keys command', () => {
  it('reads its argument', async () => {
    expect(await run([INPUT])).toEqual(SUCCESS);
  });

  it('reads standard input, also as Windows saves it', async () => {
    expect(await run([], `\uFEFF${INPUT}\r\n`)).toEqual(SUCCESS);
  });

  it('explains itself with --help', async () => {
    expect(await run(['--help'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('BEGIN:<key>,<payload>'),
    });
  });

  it.each([
    ['a malformed command', ['BEGIN:a,x##OOPS'], '', "Command 2 is malformed: 'OOPS'"],
    ['commands without quotes', ['BEGIN:a,pay', '45'], '', 'in one pair of quotes'],
    ['an unknown option', ['--fast'], '', "'--fast'"],
    ['input that is not UTF-8', [], Buffer.from('BEGIN:a,é##BEGIN:a,è', 'latin1'), 'utf-8'],
  ])('fails with one line and no output on %s', async (_, args, input, message) => {
    const { code, stdout, stderr } = await run(args, input);
    expect({ code, stdout }).toEqual({ code: 1, stdout: '' });
    expect(stderr.split('\n')).toEqual([expect.stringContaining(message), '']);
  });

  it('ends quietly when its reader closes the pipe', async () => {
    const child = start([], 'COMPLETE:k1,x##'.repeat(200_000));
    child.stdout.once('data', () => child.stdout.destroy());
    const [stderr] = await Promise.all([text(child.stderr), once(child, 'close')]);
    expect({ code: child.exitCode, stderr }).toEqual({ code: 0, stderr: '' });
  });

  it('loads no package and no subcommand for its ## input', async () => {
    const { metafile } = await build({
      entryPoints: [MAIN],
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      metafile: true,
      write: false,
    });
    const loaded = new Set([MAIN]);
    for (const file of loaded) {
      for (const { path, kind } of metafile.inputs[file]?.imports ?? []) {
        if (kind !== 'dynamic-import') loaded.add(path);
      }
    }
    expect([...loaded].filter((path) => !/^(node:|src\/core\/)/.test(path))).toEqual([
      MAIN,
      'src/cli/run-commands.ts',
    ]);
  });
});

it('takes a key that begins with // for a key, and not for a URL', async () => {
  expect(await run(['BEGIN://k1,a'])).toEqual({ code: 0, stdout: '//k1: START\n', stderr: '' });
});
