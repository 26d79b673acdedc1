// What is wrong with the form, in its own words and numbering. A mistake is a `field` and a `text`.

import { all, one, stamp, textOf } from "./dom.js";
import { addButton, questionFields } from "./form.js";
import { readPictures } from "./pictures.js";
import { isKeySendable, server } from "./server.js";

const LISTS = {
  choice: { noun: "option", title: "Option", limit: "max_choice_options" },
  score: { noun: "level", title: "Level", limit: "max_score_levels" },
};

const trimmed = (field) => textOf(field).trim();

function* stateMistakes() {
  const field = one("#state");
  if (one("#is-json").checked) {
    try {
      if (!["string", "object"].includes(typeof (JSON.parse(field.value) ?? undefined))) {
        yield { field, text: "A JSON state is an object, an array or a string." };
      }
    } catch (error) {
      yield { field, text: `The state is not JSON: ${error.message}` };
    }
  } else if (!trimmed(field) && !trimmed(one("#knowledge")) && readPictures().length === 0) {
    yield { field, text: "The state is empty. Write what the questions are about." };
  }
}

function* pictureMistakes() {
  const unread = readPictures().find(({ url }) => !url);
  if (unread) yield { field: one("#add-picture"), text: `${unread.name} is still being read.` };
}

function* listMistakes(question, number) {
  const type = question.type.value;
  if (!LISTS[type]) return;
  const { noun, title, limit } = LISTS[type];
  const fields = question[type].map(([field]) => field);
  const texts = fields.map(trimmed);
  for (const [index, field] of fields.entries()) {
    const first = texts.indexOf(texts[index]);
    if (!texts[index]) {
      yield { field, text: `${title} ${index + 1} is empty. Fill it in, or remove it.` };
    } else if (first < index) {
      yield { field, text: `${title} ${index + 1} is the same as ${noun} ${first + 1}.` };
    }
  }
  const field = addButton(question.card, type);
  const most = server.limits[limit];
  if (fields.length < 2) yield { field, text: `Question ${number} needs at least two ${noun}s.` };
  if (fields.length > most) yield { field, text: `Question ${number} has ${fields.length} ${noun}s; the most is ${most}.` };
}

function* questionMistakes() {
  const questions = questionFields();
  const names = questions.map(({ name }) => trimmed(name));
  for (const [index, question] of questions.entries()) {
    const number = index + 1;
    const first = names.indexOf(names[index]);
    if (!names[index]) {
      yield { field: question.name, text: `Question ${number} needs a name.` };
    } else if (first < index) {
      yield { field: question.name, text: `Question ${number} has the same name as question ${first + 1}.` };
    }
    if (!trimmed(question.instructions)) {
      yield { field: question.instructions, text: `Question ${number} asks nothing. Write its instructions.` };
    }
    yield* listMistakes(question, number);
  }
  const field = one("#add-question");
  const most = server.limits.max_questions;
  if (questions.length === 0) yield { field, text: "Add at least one question." };
  if (questions.length > most) yield { field, text: `There are ${questions.length} questions; the most is ${most}.` };
}

/** The mistakes that need no request to be found, from the top of the form down. */
export function findMistakes() {
  const mistakes = [...stateMistakes(), ...pictureMistakes(), ...questionMistakes()];
  if (!isKeySendable()) {
    mistakes.push({ field: one("#key"), text: "The API key has a character that is not printable ASCII." });
  }
  return mistakes;
}

/** The field that a path into the request's body stands for, if any. */
function fieldAt([member, name, part, entry]) {
  if (member === "state") return one("#state");
  if (member === "images") return one("#add-picture");
  if (member === "knowledge_name") return one("#knowledge");
  const question = member === "questions" && questionFields().find((each) => textOf(each.name) === name);
  if (!question) return undefined;
  if (part !== "criteria") return part === "instructions" ? question.instructions : question.name;
  const type = question.type.value;
  if (type === "box") return question.instructions;
  if (type === "noul") return entry === "false" ? question.no : question.yes;
  const row = type === "score" ? question.score[entry] : question.choice.find(([key]) => textOf(key) === entry);
  return row?.at(-1) ?? addButton(question.card, type);
}

function longestField() {
  const shown = all("#form textarea").filter((field) => !field.closest("[hidden]"));
  return shown.reduce((longest, field) => (field.value.length > longest.value.length ? field : longest));
}

/** A refusal of the form's request as mistakes: all of it, or none if a part is about no field. */
export function mistakesIn({ status, detail }) {
  if (status === 401) {
    const text = trimmed(one("#key")) ? "The server does not accept this API key." : "This server needs an API key.";
    return [{ field: one("#key"), text }];
  }
  if (detail?.error_type === "max_tokens_exceeded") return [{ field: longestField(), text: detail.message }];
  if (!Array.isArray(detail)) return [];
  const mistakes = detail.map(({ loc, msg, type }) => ({
    field: fieldAt(loc.slice(1)),
    text: type === "unknown_knowledge" ? "The server has no knowledge of this name." : msg,
  }));
  return mistakes.every(({ field }) => field) ? mistakes : [];
}

/** Writes each mistake under its field, in the place of those shown before. */
export function showMistakes(mistakes) {
  for (const note of all(".mistake")) note.remove();
  for (const field of all("[aria-invalid]")) {
    field.removeAttribute("aria-invalid");
    field.removeAttribute("aria-describedby");
  }
  mistakes.forEach(({ field, text }, index) => {
    const note = stamp("mistake");
    note.id = `mistake-${index}`;
    note.textContent = text;
    field.closest(".row").after(note);
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", note.id);
  });
}
