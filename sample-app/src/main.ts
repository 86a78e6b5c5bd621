import { fileURLToPath } from 'node:url';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { AppModule } from './app.module.js';
import { HOST, PORT } from './settings.js';
import { openStorage } from './storage.js';

function giveUp(remedy: string): (error: NodeJS.ErrnoException) => never {
  return ({ message, code }) => {
    console.error(`The sample app cannot start (${message || code}). ${remedy}`);
    process.exit(1);
  };
}

const storage = await openStorage().catch(
  giveUp('Check REDIS_URL or DATABASE_URL, or unset them to run in memory.'),
);
const app = await NestFactory.create<NestExpressApplication>(AppModule.on(storage), {
  logger: ['warn', 'error', 'fatal'],
});
app.useStaticAssets(fileURLToPath(new URL('../public', import.meta.url)));
// Lets a payment under way save its reply before the process ends.
app.enableShutdownHooks();

await app.init();
await app.listen(PORT, HOST).catch(giveUp('Set another PORT or HOST.'));
console.log(`The sample app is at ${await app.getUrl()} and keeps its records in ${storage.name}.`);
