// Joins the form, the server and the answers: asking, cancelling, and what follows each change of the form.

import { showAnswers } from "./answers.js";
import { notify, one } from "./dom.js";
import { readDraft } from "./form.js";
import { keep, restore } from "./keeping.js";
import { findMistakes, mistakesIn, showMistakes } from "./mistakes.js";
import { curlLine, requestBody } from "./request.js";
import { apiKey, call, followServer, server, showModel } from "./server.js";

const SHORTCUT = "or Ctrl+Enter";
const CLOCK_TICK_MS = 100;

/** The body of the request whose answers are shown. */
let answeredBody;
/** What aborts the request that is running. */
let running;
/** Mistakes are shown from an attempt to ask until the last is mended, and not while a question is first written. */
let isMending = false;

const currentBody = () => requestBody(readDraft());

function markOutdated() {
  one("#outdated").hidden = answeredBody === undefined || answeredBody === currentBody();
}

function showCurl([mistake]) {
  one("#curl").value = mistake ? "" : curlLine(currentBody(), Boolean(apiKey()));
  one("#copy").disabled = Boolean(mistake);
  one("#copied").textContent = mistake?.text ?? (apiKey() && "Set HUNCH_API_KEY to your key.");
}

function followChange() {
  const mistakes = findMistakes();
  isMending &&= mistakes.length > 0;
  showMistakes(isMending ? mistakes : []);
  if (!isMending && !running) notify("#hint", SHORTCUT);
  showCurl(mistakes);
  markOutdated();
  keep(readDraft());
}

function leadTo(mistakes) {
  showMistakes(mistakes);
  notify("#hint", "Mend what is marked.");
  mistakes[0].field.focus({ preventScroll: true });
  mistakes[0].field.scrollIntoView({ block: "center" });
}

function revealResults() {
  const results = one("#results");
  results.scrollTop = 0;
  if (getComputedStyle(results).position !== "sticky") results.scrollIntoView();
}

/** Shows the time and the button that cancels, until the returned signal is aborted. */
function startRunning() {
  running = new AbortController();
  const started = performance.now();
  const tick = () => notify("#elapsed", `${((performance.now() - started) / 1000).toFixed(1)} s`);
  const clock = setInterval(tick, CLOCK_TICK_MS);
  tick();
  notify("#hint", "Asking…");
  one("#cancel").hidden = false;
  running.signal.onabort = () => clearInterval(clock);
  return running.signal;
}

/** Ends the running request, if there is one. The server drops the work of a request whose connection closes. */
function stopRunning(hint = SHORTCUT) {
  running?.abort();
  running = undefined;
  if (document.activeElement === one("#cancel")) one("#ask").focus();
  one("#cancel").hidden = true;
  notify("#elapsed", "");
  notify("#hint", hint);
}

function showRefusal(error, body) {
  answeredBody = undefined;
  showAnswers({ questions: [] }, {});
  // What the server says of a field may not be true of one that was edited meanwhile.
  const mistakes = body === currentBody() ? mistakesIn(error) : [];
  notify("#status", "Not answered.");
  if (mistakes.length > 0) {
    leadTo(mistakes);
  } else {
    notify("#error", error.message);
    revealResults();
  }
}

async function send(draft) {
  const body = requestBody(draft);
  const signal = startRunning();
  const started = performance.now();
  try {
    const { answers, usage } = await call("v1/systemone", { method: "POST", body, signal });
    const ms = performance.now() - started;
    // Before the bars: a model that has only now become ready may need its caveat.
    await showModel();
    if (signal.aborted) return;
    showAnswers(draft, answers, server.info.confidence);
    answeredBody = body;
    stopRunning();
    notify("#status", `${ms.toFixed(0)} ms there and back · ${usage.input_tokens} tokens`);
    revealResults();
  } catch (error) {
    if (signal.aborted) return;
    stopRunning();
    showRefusal(error, body);
    followServer();
  }
  markOutdated();
}

function ask(event) {
  event.preventDefault();
  stopRunning();
  notify("#error", "");
  const mistakes = findMistakes();
  isMending = mistakes.length > 0;
  if (isMending) {
    leadTo(mistakes);
  } else {
    showMistakes([]);
    send(readDraft());
  }
}

async function copyCurl() {
  one("#curl").select();
  // Plain HTTP beyond loopback has no navigator.clipboard.
  const isCopied = await navigator.clipboard?.writeText(one("#curl").value).then(() => true, () => false);
  one("#copied").textContent = isCopied || document.execCommand("copy") ? "Copied." : "Selected: press Ctrl+C.";
}

one("#form").addEventListener("input", followChange);
one("#form").onsubmit = ask;
one("#form").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ask(event);
};
one("#clear").addEventListener("click", () => {
  isMending = false;
  followChange();
});
one("#cancel").onclick = () => stopRunning("Cancelled.");
one("#key").onchange = showModel;
one("#copy").onclick = copyCurl;
document.onvisibilitychange = window.onfocus = followServer;

restore();
showCurl(findMistakes());
followServer();
