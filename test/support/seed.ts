import fc from 'fast-check';

fc.configureGlobal({ seed: Number(process.env.SANDPEN_TEST_SEED ?? 20261225), numRuns: 200 });
