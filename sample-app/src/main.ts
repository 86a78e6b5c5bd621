import { fileURLToPath } from 'node:url';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { AppModule } from './app.module.js';
import { HOST, PORT } from './settings.js';
import { openStorage } from './storage.js';

const storage = await openStorage();
const app = await NestFactory.create<NestExpressApplication>(AppModule.on(storage), {
  logger: ['warn', 'error', 'fatal'],
});
app.useStaticAssets(fileURLToPath(new URL('../public', import.meta.url)));
// Lets a payment under way save its reply before the process ends.
app.enableShutdownHooks();

await app.listen(PORT, HOST).catch((error: Error) => {
  console.error(`The sample app cannot listen (${error.message}). Set another PORT or HOST.`);
  process.exit(1);
});
console.log(`The sample app is at ${await app.getUrl()} and keeps its records in ${storage.name}.`);
