// Calls to the server, and the header's line about it, which follows it as it loads, stops and comes back.

import { notify, one } from "./dom.js";

/** Seldom, since the server logs each request. */
const READY_POLL_MS = 30_000;
const UNREADY_POLL_MS = 1000;
const HEALTH_TIMEOUT_MS = 10_000;
const UNREADY = { loading: "The model is still loading.", draining: "The server is shutting down." };
const UNREACHABLE = "The server did not answer. Is it still running?";

/** The bodies of `/v1/info` and `/v1/limits`, empty until they are known. */
export const server = { info: {}, limits: {} };

export const apiKey = () => one("#key").value.trim();
export const isKeySendable = () => !/[^ -~]/.test(apiKey());

function causeOf(detail) {
  if (Array.isArray(detail)) return detail.map(({ msg }) => msg).join("\n");
  return detail?.message ?? detail ?? "The reply is not one of hunch's. A proxy may have sent it.";
}

/** The body of a 200. The error of any other reply has its `status` and `detail`. */
export async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey() && isKeySendable()) headers.Authorization = `Bearer ${apiKey()}`;
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const detail = body?.detail;
  const message = UNREADY[detail?.error_type] ?? `Error ${response.status}\n${causeOf(detail)}`;
  throw Object.assign(new Error(message), { status: response.status, detail });
}

function caveatOf({ synthetic, demo, family }) {
  if (synthetic) return "This model has random weights. Its answers mean nothing.";
  if (demo) return "This model is a demo of the plumbing, not a decision model.";
  if (family === "chat") return "This is a chat model asked zero-shot. Its probabilities are not calibrated.";
  return "";
}

/** Whether the header tells of a server that is ready, by its model or by its wish for a key. */
let isShownReady = false;

function showFailure(error) {
  isShownReady = error.status === 401;
  notify("#model", isShownReady ? "needs an API key" : error.message);
}

export async function showModel() {
  const key = apiKey();
  try {
    const [info, limits] = await Promise.all([call("v1/info"), call("v1/limits")]);
    Object.assign(server, { info, limits });
    isShownReady = true;
    notify("#model", `${info.model} on ${info.card}`);
    notify("#caveat", caveatOf(info));
    if (limits.max_images > 0) one("#picture-part").hidden = false;
  } catch (error) {
    if (key === apiKey()) showFailure(error);
  }
}

let nextPoll;

/** Asks `/health`, which needs no key, now and for as long as the page is open. A tab that is out of sight asks nothing. */
export async function followServer() {
  if (!document.hidden) {
    try {
      await call("health", { signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) });
      if (!isShownReady) await showModel();
    } catch (error) {
      showFailure(error);
    }
  }
  clearTimeout(nextPoll);
  nextPoll = setTimeout(followServer, isShownReady ? READY_POLL_MS : UNREADY_POLL_MS);
}
