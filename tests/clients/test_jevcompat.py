"""The conformance suite jevcompat. Each miss that is pinned here has its reason in docs/reference/protocol.md."""

from jevcompat import runner
from live import ROOT

MISSED = {"errors.validation-shape"}
# d3-ultra's prompt lists every question. Whether that moves an answer past the suite's limit depends on the weights.
MAY_MISS_WITH_A_HEADER = {"semantics.batching", "semantics.question-order"}


def statuses(server, **options):
    report = runner.run(server.url, **options)
    assert (report.aborted, report.case_errors, report.inconclusive) == (None, [], [])
    return {result.id: result for result in report.results}


def having(status, results):
    return {name for name, result in results.items() if result.status == status}


def test_every_must_passes_with_d3_ultras_prompt(serve):
    results = statuses(serve("--api-key", "first-key", like="micro"), key="first-key")
    assert len(results) == 48
    assert having("fail", results) - MAY_MISS_WITH_A_HEADER == MISSED
    assert {results[name].level for name in MISSED | MAY_MISS_WITH_A_HEADER} == {"SHOULD"}
    assert [each for each in results["errors.validation-shape"].findings if "not-json" not in str(each)] == []
    # The suite tries `errors.shape` only on an unknown model, which gets a 422 here.
    assert having("skip", results) == {"auth.ignored-when-off", "errors.shape"}


def test_with_no_key_and_a_prompt_for_each_question_no_answer_moves(serve):
    # The comparisons run only once the suite has seen a choice and a score answered.
    wanted = ("auth", "choice-basic", "score-levels", "semantics")
    cases = {case.name for case in runner.CASES if case.name.startswith(wanted)}
    results = statuses(serve(like="d3-lite"), only=cases)
    assert having("pass", results) >= {"auth.ignored-when-off", "semantics.question-id", *MAY_MISS_WITH_A_HEADER}
    assert having("fail", results) == set()


def test_the_docs_list_each_miss():
    docs = (ROOT / "docs/reference/protocol.md").read_text(encoding="utf-8")
    assert [name for name in MISSED | MAY_MISS_WITH_A_HEADER if f"`{name}`" not in docs] == []
