// Draws the answers: a bar for each probability, and a score on its question's own levels.

import { notify, one, stamp } from "./dom.js";

/** A score that is this near to a level is said to be at it. */
const AT_A_LEVEL = 0.05;
/** What a confidence means, by the server's `--confidence`. */
const CONFIDENCE = {
  rescaled: "Confidence is how far the bars are from an even spread: 0% is a guess, and 100% is all on one answer. " +
    "For a score, weight on a neighbouring level lowers it less than weight on a distant one. " +
    "It is not the chance of being right.",
  top: "Confidence is the probability of the likeliest answer.",
};

const percent = (share) => `${(100 * share).toFixed(1)}%`;

function drawBars(card, names, shares) {
  const best = shares.indexOf(Math.max(...shares));
  shares.forEach((share, index) => {
    const bar = card.appendChild(stamp("bar"));
    bar.classList.toggle("best", index === best);
    one(".name", bar).textContent = names[index];
    one(".share", bar).textContent = percent(share);
    one(".fill", bar).style.width = percent(share);
  });
}

function drawScale(card, levels, score) {
  const scale = card.appendChild(stamp("scale"));
  one(".ticks", scale).append(...levels.map(() => document.createElement("i")));
  one(".marker", scale).style.left = percent(score / (levels.length - 1));
  one(".lowest", scale).textContent = levels[0];
  one(".highest", scale).textContent = levels.at(-1);
}

function drawBox(card, picture, { top, bottom, left, right }) {
  const frame = card.appendChild(stamp("frame"));
  one("img", frame).src = picture.url;
  one(".found", frame).style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
}

function scoreInWords(levels, score) {
  const nearest = Math.round(score);
  if (Math.abs(score - nearest) < AT_A_LEVEL) return `“${levels[nearest]}”`;
  const other = nearest + Math.sign(score - nearest);
  return `“${levels[nearest]}”, leaning to “${levels[other]}”`;
}

function answerCard(question, answer, pictures) {
  const card = stamp("answer");
  const verdict = one(".verdict", card);
  one("h3", card).textContent = `${question.name}: ${question.instructions}`;
  if (question.type === "noul") {
    verdict.remove();
    drawBars(card, ["yes", "no"], [answer.noul, 1 - answer.noul]);
    return card;
  }
  const confidence = `confidence ${percent(answer.confidence)}`;
  if (question.type === "box") {
    verdict.textContent = confidence;
    drawBox(card, pictures[0], answer.box);
    return card;
  }
  const names = question[question.type].map(([name]) => name);
  if (question.type === "choice") {
    verdict.textContent = `${answer.choice} · ${confidence}`;
    drawBars(card, names, names.map((name) => answer.probabilities[name]));
  } else {
    const number = `score ${answer.score.toFixed(2)} from 0 to ${names.length - 1}`;
    verdict.textContent = `On average ${scoreInWords(names, answer.score)} · ${number} · ${confidence}`;
    drawScale(card, names, answer.score);
    drawBars(card, names, names.map((_, level) => answer.probabilities[level]));
  }
  return card;
}

export function showAnswers({ questions, pictures }, answers, confidenceKind) {
  const cards = questions.map((question) => answerCard(question, answers[question.name], pictures));
  one("#answers").replaceChildren(...cards);
  const hasConfidence = questions.some(({ type }) => type === "choice" || type === "score");
  notify("#confidence", (hasConfidence && CONFIDENCE[confidenceKind]) || "");
}
