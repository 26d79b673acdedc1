// The form's fields, and the draft: all that they hold but the key, as plain data.
//
// Whatever changes the form, a button too, is followed by an `input` event on it.

import { all, one, stamp, textOf } from "./dom.js";
import { readPictures, writePictures } from "./pictures.js";

const LISTED_TYPES = ["choice", "score"];
const BLANK_QUESTION = { name: "q1", type: "noul", instructions: "", yes: "", no: "", choice: [[], []], score: [[], []] };
const BLANK = { state: "", isJson: false, knowledge: "", questions: [BLANK_QUESTION] };

export const EXAMPLE = {
  ...BLANK,
  state: "The lift stops between floors 2 and 3.",
  questions: [
    { name: "unsafe", instructions: "Could someone be hurt?" },
    {
      name: "trade",
      type: "choice",
      instructions: "Who should attend?",
      choice: [["mechanic", "Moving parts"], ["electrician"], ["cleaner"]],
    },
    { name: "hurry", type: "score", instructions: "How soon?", score: [["Next week"], ["Tomorrow"], ["At once"]] },
  ],
};

const listRows = (card, type) => all(`[data-type=${type}] .list > .row`, card);
const rowFields = (row) => all("input, textarea", row);

/** The fields of each question. `choice` has an option and its description for each row, and `score` a level. */
export function questionFields() {
  return all("#questions fieldset").map((card) => ({
    card,
    name: one(".name", card),
    type: one("select", card),
    instructions: one(".instructions", card),
    yes: one(".yes", card),
    no: one(".no", card),
    choice: listRows(card, "choice").map(rowFields),
    score: listRows(card, "score").map(rowFields),
  }));
}

export const addButton = (card, type) => one(`[data-type=${type}] .add`, card);

export function readDraft() {
  const questions = questionFields().map((fields) => ({
    name: textOf(fields.name),
    type: fields.type.value,
    instructions: textOf(fields.instructions),
    yes: textOf(fields.yes),
    no: textOf(fields.no),
    choice: fields.choice.map((row) => row.map(textOf)),
    score: fields.score.map((row) => row.map(textOf)),
  }));
  return {
    state: textOf(one("#state")),
    isJson: one("#is-json").checked,
    pictures: readPictures(),
    knowledge: one("#knowledge").value,
    questions,
  };
}

export function writeDraft({ state, isJson, pictures = [], knowledge, questions }) {
  one("#state").value = state;
  one("#is-json").checked = isJson;
  writePictures(pictures);
  one("#knowledge").value = knowledge;
  one("#questions").replaceChildren(...questions.map(questionCard));
  arrange();
}

/** Numbers the questions and their rows, shows each type's own fields, and fits the fields to their texts. */
function arrange() {
  questionFields().forEach((fields, index) => {
    one("legend", fields.card).textContent = `Question ${index + 1}`;
    for (const part of all("[data-type]", fields.card)) part.hidden = part.dataset.type !== fields.type.value;
    for (const type of LISTED_TYPES) {
      fields[type].forEach(([field], row) => {
        field.placeholder = `${field.dataset.label} ${row + 1}`;
        field.setAttribute("aria-label", field.placeholder);
      });
    }
  });
  for (const field of all(".grows > textarea")) {
    const { dataset } = field.parentElement;
    if (dataset.text !== field.value) dataset.text = field.value;
  }
}

function changed(nextFocus) {
  one("#form").dispatchEvent(new Event("input"));
  nextFocus.focus();
}

function addRow(card, type, texts) {
  const row = one(`[data-type=${type}] .list`, card).appendChild(stamp(type));
  const fields = rowFields(row);
  texts.forEach((text, index) => { fields[index].value = text; });
  one("button", row).onclick = () => {
    row.remove();
    changed(addButton(card, type));
  };
  return fields[0];
}

function questionCard(given) {
  const question = { ...BLANK_QUESTION, ...given };
  const card = stamp("question");
  one("select", card).value = question.type;
  for (const part of ["name", "instructions", "yes", "no"]) one(`.${part}`, card).value = question[part];
  for (const type of LISTED_TYPES) {
    for (const texts of question[type]) addRow(card, type, texts);
    addButton(card, type).onclick = () => changed(addRow(card, type, []));
  }
  one(".remove", card).onclick = () => removeQuestion(card);
  return card;
}

/** Leaves a line in the question's place, whose button brings it back. */
function removeQuestion(card) {
  const line = stamp("removed");
  const name = one(".name", card);
  one("span", line).textContent = name.value ? `Removed “${name.value}”.` : "Removed a question.";
  one("button", line).onclick = () => {
    line.replaceWith(card);
    changed(name);
  };
  card.replaceWith(line);
  changed(one("button", line));
}

function addQuestion() {
  const names = all("#questions .name").map(textOf);
  let number = names.length + 1;
  while (names.includes(`q${number}`)) number += 1;
  const card = one("#questions").appendChild(questionCard({ name: `q${number}` }));
  changed(one(".name", card));
}

/** Empties the form. That can be undone until the next change, which an undo would lose. */
function clear() {
  const cleared = readDraft();
  const undo = one("#undo-clear");
  writeDraft(BLANK);
  changed(one("#clear"));
  one("#clear").hidden = true;
  undo.hidden = false;
  undo.focus();
  undo.onclick = () => {
    writeDraft(cleared);
    changed(one("#clear"));
  };
}

one("#add-question").onclick = addQuestion;
one("#clear").onclick = clear;
one("#form").addEventListener("input", () => {
  one("#undo-clear").hidden = true;
  one("#clear").hidden = false;
  arrange();
});
