// TypeSafe's JavaScript SDK. test_javascript_sdk.py starts the servers and runs this.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as sdk from "@typesafe-ai/sdk";

const { plain, guarded, narrow, handbook } = JSON.parse(process.env.SERVERS);
const { choice, noul, score } = sdk;

const state = "The gate swings in the wind.";
const one = { q: noul("Is the gate shut?") };
const questions = {
  ...one,
  trade: choice("Who?", { smith: "Iron", joiner: null }),
  hurry: score("How soon?", ["Later", { days: 2 }, "Now"]),
};

function client(baseURL, options) {
  assert.match(baseURL, /^http:\/\/127\.0\.0\.1:\d+$/);
  return new sdk.TypeSafeClient({ apiKey: "local", baseURL, ...options });
}

const post = (url, body, signal) => fetch(`${url}/v1/systemone`, { method: "POST", body: JSON.stringify(body), signal });
const ask = async (request) => (await client(plain).systemOne({ state, questions: one, ...request })).answers;

test("it reads what plain HTTP gets", async () => {
  const { data, requestId } = await client(plain).systemOne({ state, questions }).withResponse();
  assert.deepEqual(data, await (await post(plain, { state, questions })).json());
  assert.deepEqual(data.answers.hurry.legend, { 0: "Later", 1: { days: 2 }, 2: "Now" });
  assert.ok(requestId);
});

test("names that JavaScript treats specially come back", async () => {
  const options = Object.fromEntries(["b", "10", "2", "__proto__"].map((key) => [key, null]));
  const answers = await ask({ questions: { ["__proto__"]: choice("Which?", options), 7: one.q } });
  assert.deepEqual(Object.keys(answers), ["7", "__proto__"]);
  assert.deepEqual(Object.keys(answers.__proto__.probabilities), Object.keys(options));
});

test("a string cut inside an emoji is answered", async () => {
  assert.deepEqual(await ask({ state: "Fixed 🎉".slice(0, -1) }), await ask({ state: "Fixed \ufffd" }));
});

test("a noul with a description needs no instructions", async () => {
  assert.ok((await ask({ questions: { q: noul(null, { true: "It is shut" }) } })).q.noul > 0);
});

test("what its types allow and the protocol does not is refused readably", async () => {
  const refusals = [
    [{ state: null }, /state.*not null/],
    [{ questions: { q: noul() } }, /nothing to ask/],
    [{ questions: { q: score("How?", ["Low", null]) } }, /level.*not null/],
  ];
  for (const [request, message] of refusals) await assert.rejects(ask(request), { status: 422, message });
  await assert.rejects(ask({ state: "7".repeat(33000) }), { status: 400, message: /32768/ });
});

test("keys and aliases", async () => {
  await assert.rejects(client(guarded).systemOne({ state, questions }), sdk.AuthenticationError);
  const keyed = client(guarded, { apiKey: "second-key", defaultModel: "house-model" });
  assert.ok((await keyed.models.list()).some(({ name }) => name === "house-model"));
  assert.deepEqual((await keyed.systemOne({ state, questions: one })).answers, await ask());
});

test("knowledge by name equals knowledge by text", async () => {
  const named = await ask({ knowledge_name: "handbook" });
  assert.deepEqual(named, await ask({ knowledge: handbook }));
  assert.notDeepEqual(named, await ask());
});

// Takes the one place in the queue until the returned controller aborts.
async function block(url) {
  for (let tries = 0; tries < 100; tries += 1) {
    const blocker = new AbortController();
    const slow = post(url, { state: "7".repeat(20000), questions }, blocker.signal).catch(() => {});
    if (!(await Promise.race([slow, sleep(100)])) && (await post(url, { state, questions: one })).status === 529) return blocker;
    blocker.abort();
    await sleep(100);
  }
  assert.fail("the slow request never took the queue's place");
}

test("a 529 is retried after the wait that it names", async () => {
  const blocker = await block(narrow);
  const seen = [];
  const watched = async (...request) => {
    const response = await fetch(...request);
    seen.push({ status: response.status, ms: performance.now() });
    blocker.abort();
    return response;
  };
  const patient = client(narrow, { fetch: watched, retry: { maxRetries: 20, backoffInitialMs: 1 } });
  assert.deepEqual((await patient.systemOne({ state, questions: one })).answers, await ask());
  assert.deepEqual([seen[0].status, seen.at(-1).status], [529, 200]);
  assert.ok(seen[1].ms - seen[0].ms > 990);
});
