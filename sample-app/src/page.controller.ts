import { fileURLToPath } from 'node:url';
import { Controller, Get, Header, Inject } from '@nestjs/common';
import { build } from 'esbuild';
import type { Setup } from './resources.js';
import { Storage } from './storage.js';

@Controller()
export class PageController {
  constructor(@Inject(Storage) private readonly storage: Storage) {}

  /** Bundled on each load, which takes milliseconds and lets you edit the page as the app runs. */
  @Get('page.js')
  @Header('Content-Type', 'text/javascript')
  async script(): Promise<string> {
    const { outputFiles } = await build({
      entryPoints: [fileURLToPath(new URL('../page/main.ts', import.meta.url))],
      bundle: true,
      format: 'esm',
      write: false,
    });
    return outputFiles[0]!.text;
  }

  @Get('setup')
  setup(): Setup {
    return { backend: this.storage.name };
  }
}
