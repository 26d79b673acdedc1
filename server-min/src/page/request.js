// A draft as the body of a request, and as a curl line.
//
// The JSON is put together as text: an object would move integer-like names to the front and lose `__proto__`.

/** Linux takes 128 KiB in one argument of a program; the shell's own printf takes any length. */
const MOST_ARGUMENT_BYTES = 100_000;

const json = JSON.stringify;
const optional = (text) => text.trim() && json(text);

/** An object of the members, each a name and its JSON, whose JSON is not empty. */
function object(members) {
  const present = members.filter(([, value]) => value);
  return `{${present.map(([name, value]) => `${json(name)}: ${value}`).join(", ")}}`;
}

function criteriaJson({ type, yes, no, choice, score }) {
  if (type === "box") return "";
  if (type === "score") return `[${score.map(([level]) => json(level)).join(", ")}]`;
  if (type === "choice") return object(choice.map(([key, description]) => [key, optional(description) || "null"]));
  return (optional(yes) || optional(no)) && object([["true", optional(yes)], ["false", optional(no)]]);
}

function questionJson(question) {
  return object([
    ["type", json(question.type)],
    ["instructions", optional(question.instructions)],
    ["criteria", criteriaJson(question)],
  ]);
}

/** It is a valid request only if the draft has no mistakes. */
export function requestBody({ state, isJson, pictures, questions, knowledge }) {
  return object([
    // As typed, so that order and long numbers survive. Valid JSON has tabs and line ends only between its tokens.
    ["state", isJson ? state.replace(/[\t\r\n]\s*/g, " ") : json(state)],
    ["questions", object(questions.map((question) => [question.name, questionJson(question)]))],
    ["knowledge_name", optional(knowledge.trim())],
    ["images", pictures.length > 0 && json(pictures.map(({ url }) => url))],
  ]);
}

/** The key stays out of a line that is made to be passed on. */
export function curlLine(body, hasKey) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const auth = hasKey ? ' -H "Authorization: Bearer $HUNCH_API_KEY"' : "";
  const curl = `curl ${quote(new URL("v1/systemone", location).href)}${auth} -H 'Content-Type: application/json'`;
  if (new Blob([body]).size < MOST_ARGUMENT_BYTES) return `${curl} -d ${quote(body)}`;
  return `printf %s ${quote(body)} | ${curl} -d @-`;
}
