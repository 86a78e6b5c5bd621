import { readFileSync } from 'node:fs';
import ts from 'typescript';

/** The TypeScript blocks of a page, named from the `docs` folder. */
export function blocksOf(page: string): string[] {
  const text = readFileSync(new URL(`../../docs/${page}`, import.meta.url), 'utf8');
  return Array.from(text.matchAll(/^```ts\n(.*?)^```/gms), ([, code]) => code!);
}

/** Runs a block and gives its exports. `borrowed` holds what the block only declares. */
export async function runBlock(
  source: string,
  borrowed: Record<string, unknown> = {},
): Promise<any> {
  const { outputText } = ts.transpileModule(source, {
    compilerOptions: {
      module: ts.ModuleKind.CommonJS,
      target: ts.ScriptTarget.ES2023,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  const modules = {};
  for (const { fileName } of ts.preProcessFile(source).importedFiles) {
    modules[fileName] = { __esModule: true, ...(await import(fileName)) };
  }
  const exported = {};
  const scope = { require: (name) => modules[name], exports: exported, ...borrowed };
  // oxlint-disable-next-line typescript/no-implied-eval
  await new Function(...Object.keys(scope), `return (async () => {${outputText}\n})()`)(
    ...Object.values(scope),
  );
  return exported;
}

/** Runs the block of a docs page that contains `marker`. */
export function recipe(page: string, marker: string, borrowed?: Record<string, unknown>) {
  const source = blocksOf(page).find((code) => code.includes(marker));
  if (!source) throw new Error(`No block of ${page} contains ${marker}.`);
  return runBlock(source, borrowed);
}
