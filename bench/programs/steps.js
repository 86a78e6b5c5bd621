import { load, openService } from './libraries.js';
import { setup } from './serve.js';

/** Gives the last step's result. */
async function runSteps(step) {
  let result;
  for (let at = 0; at < setup.steps; at++) result = await step(`step-${at}`);
  return result;
}

/** Each gives a function `(key, payload, work)` that runs the work once in each step of the key. */
export const IN_STEPS = {
  async ours() {
    const service = await openService();
    return (key, payload, work) =>
      service.run({ scope: 'pay', key, payload, steps: true }, (attempt) =>
        runSteps((name) => attempt.step(name, work)),
      );
  },

  async DBOS() {
    // With this set, DBOS would take its database from the environment and report to its cloud.
    delete process.env.DBOS__CLOUD;
    const { DBOS } = load('@dbos-inc/dbos-sdk');
    // A workflow's arguments are stored, so the work cannot be one of them.
    let currentWork;
    const pay = DBOS.registerWorkflow(
      () => runSteps((name) => DBOS.runStep(currentWork, { name })),
      { name: 'pay' },
    );
    DBOS.setConfig({
      name: 'bench',
      systemDatabaseUrl: setup.url,
      systemDatabasePoolSize: 10,
      enableOTLP: false,
      logLevel: 'error',
    });
    await DBOS.launch();
    return (key, payload, work) => {
      currentWork = work;
      return DBOS.withNextWorkflowID(key, () => pay(payload));
    };
  },
};
