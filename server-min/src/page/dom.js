// Finding, making and filling elements. Text goes in only as `textContent` or `value`, and so never becomes markup.

export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
export const stamp = (template) => one(`template#${template}`).content.firstElementChild.cloneNode(true);

/** A field's text. Half an emoji becomes U+FFFD, as on the server, so that a name finds its answer. */
export const textOf = (field) => field.value.replace(/\p{Surrogate}/gu, "\ufffd");

/** Shows a text in an element, which an empty text hides. The same text again is not read out again. */
export function notify(selector, text) {
  const element = one(selector);
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}
