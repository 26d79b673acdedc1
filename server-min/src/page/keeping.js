// Keeps the draft in the browser. Each tab keeps its own, and a new tab starts from the one that was changed last.

import { notify } from "./dom.js";
import { EXAMPLE, writeDraft } from "./form.js";

const ITEM = "hunch-draft";
// By name, since a browser that forbids storage throws at the mere mention of one.
const STORES = ["sessionStorage", "localStorage"];
const KEPT = "This browser keeps the form, but not the key or a picture.";
const NOT_KEPT = "This browser cannot keep the form: it is too long, or storage is off. A reload will lose it.";

/** Pictures are left out: one photo is more than a browser stores for a page. */
export function keep(draft) {
  const text = JSON.stringify({ ...draft, pictures: [] });
  try {
    // First, so that a reload never brings back an older draft in the place of one that did not fit.
    for (const store of STORES) window[store].removeItem(ITEM);
    for (const store of STORES) window[store].setItem(ITEM, text);
    notify("#kept", KEPT);
  } catch {
    notify("#kept", NOT_KEPT);
  }
}

/** Fills the form with the kept draft, or else with the example. */
export function restore() {
  notify("#kept", KEPT);
  try {
    const kept = sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM) ?? JSON.stringify(EXAMPLE);
    writeDraft(JSON.parse(kept));
    sessionStorage.setItem(ITEM, kept);
  } catch {
    writeDraft(EXAMPLE);
  }
}
