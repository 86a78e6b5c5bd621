import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Headers, HttpCode, Post, Put } from '@nestjs/common';
import { ApiHeader, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Idempotent, type IdempotencyModuleOptions } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';

const REFUSALS = ['400', '409', '410', '415', '422', '503'];

async function pathsOf(controller, options?: IdempotencyModuleOptions): Promise<any> {
  const { app } = await startApp({ controllers: [controller], options });
  return SwaggerModule.createDocument(app, new DocumentBuilder().build()).paths;
}

describe('the OpenAPI document', () => {
  @Idempotent()
  @Controller()
  class Shop {
    @Post('pay') pay() {}
    @Put('order') order() {}
    @Post('cancel') @HttpCode(204) cancel() {}
    @Get('list') list() {}
    @Post('optional') @Idempotent({ required: false }) optional() {}
    @Post('hook') @Idempotent({ key: () => 'id', payload: () => null }) hook() {}
    @Post('scoped') @Idempotent({ scope: () => 'shop' }) scoped() {}
    @Post('reads') reads(@Headers('idempotency-key') _key: string) {}
  }

  it("has the header, the refusals and each route's default success", async () => {
    const paths = await pathsOf(Shop);
    const { parameters, responses } = paths['/pay'].post;
    expect(parameters).toMatchObject([
      { name: 'Idempotency-Key', in: 'header', required: true, schema: { maxLength: 255 } },
    ]);
    expect(Object.keys(responses)).toEqual(['201', ...REFUSALS]);
    expect(responses[201]).toEqual({ description: '' });
    expect(responses[409]).toMatchObject({
      description: expect.stringMatching(/IN_PROGRESS.*\n.*OUTCOME_UNKNOWN/),
      headers: { 'Retry-After': { schema: { type: 'integer' } } },
      content: { 'application/json': { schema: { properties: { code: { type: 'string' } } } } },
    });
    expect(Object.keys(paths['/order'].put.responses)).toEqual(['200', ...REFUSALS]);
    expect(Object.keys(paths['/cancel'].post.responses)).toEqual(['204', ...REFUSALS]);
    expect(paths['/list'].get.parameters).toEqual([]);
    expect(Object.keys(paths['/list'].get.responses)).toEqual(['200']);
  });

  it("follows the route's options, and lists a header that the handler reads once", async () => {
    const paths = await pathsOf(Shop);
    expect(paths['/optional'].post.parameters).toMatchObject([{ required: false }]);
    expect(paths['/optional'].post.responses[400].description).not.toContain('KEY_MISSING');
    expect(paths['/hook'].post.parameters).toEqual([]);
    expect(paths['/hook'].post.responses[415]).toBeUndefined();
    expect(paths['/reads'].post.parameters).toMatchObject([{ name: 'idempotency-key' }]);
  });

  it('lists the refusal of another caller, unless a scope function says whose key it is', async () => {
    const paths = await pathsOf(Shop);
    expect(paths['/pay'].post.responses[422].description).toContain('CALLER_MISMATCH');
    expect(paths['/scoped'].post.responses[422].description).toMatch(/^.*PAYLOAD_MISMATCH.*$/);
  });

  it('is complete before the app is initialised, where main.ts creates it', async () => {
    @Controller()
    class Early {
      @Post('pay') @Idempotent() pay() {}
    }
    let paths;
    const configure = (app) =>
      ({ paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build()));
    await startApp({ controllers: [Early], configure });
    expect(Object.keys(paths['/pay'].post.responses)).toEqual(['201', ...REFUSALS]);
  });

  it("follows the module's options, whatever an earlier app had", async () => {
    const before = await pathsOf(Shop);
    const paths = await pathsOf(Shop, { header: 'X-Request-Id' });
    expect(paths['/pay'].post.parameters).toMatchObject([{ name: 'X-Request-Id' }]);
    expect(paths['/pay'].post.responses).toEqual(before['/pay'].post.responses);
  });

  it("keeps the app's own entries, above and below the decorator and on the class", async () => {
    @ApiResponse({ status: 503, description: 'Maintenance.', type: String })
    @Controller()
    class Documented {
      @ApiResponse({ status: 202, description: 'Queued.' })
      @Idempotent()
      @ApiResponse({ status: 409, description: 'Sold out.', type: Number })
      @ApiHeader({ name: 'idempotency-key', description: 'The basket id.' })
      @Post('pay')
      pay() {}
    }
    const { parameters, responses } = (await pathsOf(Documented))['/pay'].post;
    expect(parameters).toMatchObject([{ description: 'The basket id.' }]);
    expect(Object.keys(responses)).toEqual(['202', ...REFUSALS]);
    expect(responses[409].description).toMatch(/^Sold out\.\n\n.*IN_PROGRESS/);
    expect(responses[409].content['application/json'].schema).toEqual({ type: 'number' });
    expect(responses[503].description).toMatch(/^Maintenance\.\n\n.*STORE_UNAVAILABLE/);
  });

  it('keeps the success type from plugin metadata that is loaded after start-up', async () => {
    @Controller()
    class Typed {
      @Post('pay') @Idempotent() pay() {}
    }
    const { app } = await startApp({ controllers: [Typed] });
    const controllers = [[Promise.resolve({ Typed }), { Typed: { pay: { type: [String] } } }]];
    await SwaggerModule.loadPluginMetadata(async () => ({ '@nestjs/swagger': { controllers } }));
    const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    expect(paths['/pay']!.post!.responses[201]).toMatchObject({
      content: { 'application/json': { schema: { type: 'array', items: { type: 'string' } } } },
    });
  });
});
