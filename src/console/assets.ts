import { fileURLToPath } from 'node:url';

export interface Assets {
  readonly script: string;
  readonly style: string;
}

async function bundle(entry: string): Promise<string> {
  const { build } = await import('esbuild');
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(new URL(`page/${entry}`, import.meta.url))],
    bundle: true,
    format: 'esm',
    target: ['chrome111', 'firefox115', 'safari16.4'],
    minifyWhitespace: true,
    write: false,
  });
  return outputFiles[0]!.text;
}

let assets: Promise<Assets> | undefined;

/**
 * Bundles the page on first use, when the package runs from source. The build replaces this
 * module with one that holds the result.
 */
export function loadAssets(): Promise<Assets> {
  assets ??= Promise.all([bundle('main.ts'), bundle('style.css')]).then(([script, style]) => ({
    script,
    style,
  }));
  return assets;
}
