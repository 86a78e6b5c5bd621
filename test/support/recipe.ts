import { readFileSync } from 'node:fs';
import ts from 'typescript';

/** Runs the block of a docs page that contains `marker`, and gives its exports. */
export async function recipe(page: string, marker: string): Promise<any> {
  const text = readFileSync(new URL(`../../docs/${page}`, import.meta.url), 'utf8');
  const blocks = Array.from(text.matchAll(/^```ts\n(.*?)^```/gms), ([, code]) => code!);
  const source = blocks.find((code) => code.includes(marker));
  if (!source) throw new Error(`No block of ${page} contains ${marker}.`);

  const modules = {};
  for (const { fileName } of ts.preProcessFile(source).importedFiles) {
    modules[fileName] = await import(fileName);
  }
  const { outputText } = ts.transpileModule(source, {
    compilerOptions: {
      module: ts.ModuleKind.CommonJS,
      target: ts.ScriptTarget.ES2023,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  const exported = {};
  // oxlint-disable-next-line typescript/no-implied-eval
  new Function('require', 'exports', outputText)((name) => modules[name], exported);
  return exported;
}
