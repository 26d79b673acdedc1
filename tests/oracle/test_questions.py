"""Each question's figures, of `hunch eval` and `hunch compare`, against scikit-learn's."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from receipts import report, run
from sklearn import dummy, metrics

ITEMS = 150
OPTIONS = {
    "angry": ["no", "yes"],
    "queue": ["billing", "shipping", "technical", "never"],
    "stars": ["poor", "fair", "good"],
}
NO_ANSWER = "(none)"


def request(random, item):
    """A choice's options come in any order."""
    questions = {
        "angry": {"type": "noul"},
        "queue": {"type": "choice", "criteria": dict.fromkeys(map(str, random.permutation(OPTIONS["queue"])))},
        "stars": {"type": "score", "criteria": OPTIONS["stars"]},
    }
    return {"state": str(item), "questions": questions}


def chances(random, labels):
    """For each item the probabilities by question, or None for a refusal."""

    def leaning(options, label):
        weights = [1e-3 if option == "never" else 2.5 if option == label else 0.6 for option in options]
        return random.dirichlet(weights)

    answers = [{name: leaning(options, own[name]) for name, options in OPTIONS.items()} for own in labels]
    return [None if random.random() < 0.05 else answer for answer in answers]


def evaluate(hunch, items, answers, out):
    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            own = answers[int(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["state"])]
            body = own and {
                "angry": {"noul": own["angry"][1]},
                "queue": {"probabilities": dict(zip(OPTIONS["queue"], own["queue"], strict=True))},
                "stars": {"probabilities": dict(enumerate(own["stars"]))},
            }
            self.send_response(200 if own else 422)
            self.end_headers()
            self.wfile.write(json.dumps({"model": out.stem, "answers": body}).encode())

    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            run(hunch, "eval", items, "--url", f"http://127.0.0.1:{server.server_port}", "--out", out)
        finally:
            server.shutdown()
    return out


@pytest.fixture(scope="module")
def runs(hunch, tmp_path_factory):
    """The labels, and each of two models' answers and receipt."""
    folder = tmp_path_factory.mktemp("questions")
    random = np.random.default_rng(5)
    labels = []
    with (folder / "items.jsonl").open("w") as items:
        for item in range(ITEMS):
            drawn = {name: str(random.choice(options[:3])) for name, options in OPTIONS.items()}
            labels.append({name: label if random.random() < 0.9 else None for name, label in drawn.items()})
            print(json.dumps(request(random, item) | {"expected": labels[-1]}), file=items)
    answers = [chances(random, labels) for _ in "ab"]
    paths = [evaluate(hunch, items.name, own, folder / f"{name}.json") for name, own in zip("ab", answers, strict=True)]
    return labels, answers, paths


def columns(question, labels, answers):
    """The labels, the predictions and their probabilities, over the labelled items."""
    pairs = [(own[question], answer) for own, answer in zip(labels, answers, strict=True) if own[question]]
    predicted = [OPTIONS[question][answer[question].argmax()] if answer else NO_ANSWER for _, answer in pairs]
    confidence = [answer[question].max() if answer else -1 for _, answer in pairs]
    return np.array([label for label, _ in pairs]), np.array(predicted), np.array(confidence)


@pytest.mark.parametrize("question", OPTIONS)
def test_an_evaluations_figures_are_scikit_learns(runs, question):
    labels, answers, paths = runs
    truth, predicted, confidence = columns(question, labels, answers[0])
    [found] = [each for each in json.loads(paths[0].read_text())["by_question"] if each["question"] == question]
    assert found["quality"]["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted), rel=1e-12)
    majority = dummy.DummyClassifier(strategy="most_frequent").fit(truth, truth).score(truth, truth)
    assert found["majority"]["accuracy"] == pytest.approx(majority, rel=1e-12)
    assert np.mean(truth == found["majority"]["option"]) == majority

    names = [option["option"] for option in found["options"]]
    assert sorted(names) == sorted(OPTIONS[question])
    table = [[option["answers"].get(name, 0) for name in names] for option in found["options"]]
    assert table == metrics.confusion_matrix(truth, predicted, labels=names).tolist()
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=names, average=None, zero_division=np.nan
    )
    for field, expected in [("precision", precision), ("recall", recall), ("labelled", support)]:
        own = np.array([option[field] for option in found["options"]], dtype=float)
        assert own == pytest.approx(expected, rel=1e-12, nan_ok=True)

    assert [step["threshold"] for step in found["coverage"]] == [0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
    for step in found["coverage"]:
        taken = confidence >= step["threshold"]
        expected = [taken.mean(), metrics.accuracy_score(truth[taken], predicted[taken])]
        assert [step["share"], step["accuracy"]] == pytest.approx(expected, rel=1e-12)


def test_a_comparisons_recalls_are_scikit_learns_and_the_worst_is_judged(hunch, runs):
    labels, answers, paths = runs
    found = report(hunch, "compare", *paths)["pooled"]["questions"]
    falls = []
    for question, own in found.items():
        recalls = []
        for side, given in zip("ab", answers, strict=True):
            truth, predicted, _ = columns(question, labels, given)
            recalls.append(metrics.recall_score(truth, predicted, labels=list(own["labels"]), average=None))
            shares = [label[f"right_{side}"] / label["labelled"] for label in own["labels"].values()]
            assert shares == pytest.approx(recalls[-1], rel=1e-12)
        falls.extend(recalls[0] - recalls[1])
    assert len(falls) == 8
    run(hunch, "compare", *paths, "--max-recall-drop", max(falls) + 1e-9)
    run(hunch, "compare", *paths, "--max-recall-drop", max(falls) - 1e-9, status=3)


def test_an_edited_figure_fails_the_check(hunch, runs, tmp_path):
    receipt = json.loads(runs[2][0].read_text())
    receipt["by_question"][1]["options"][0]["labelled"] += 1
    (tmp_path / "edited.json").write_text(json.dumps(receipt))
    assert (
        "by_question[1].options[0].labelled"
        in run(hunch, "bench", "--check", tmp_path / "edited.json", status=1).stdout
    )
