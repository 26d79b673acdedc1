//! What an evaluation prints of each question.

use crate::receipt::{OptionFigures, QuestionFigures};
use crate::table::Column::{Counts, Words};
use crate::table::{Table, accuracy, columns, decimals, or_dash, percent, points, visible};

/// The most questions that get a line, and the most that get tables of their own. The receipt has them all.
const MAX_LISTED: usize = 100;
const MAX_DETAILED: usize = 25;
/// The most options that get a column each. Beyond it, a line names the commonest mistake.
const MAX_COLUMNS: usize = 12;

pub fn text(questions: &[QuestionFigures]) -> String {
    let scored: Vec<_> = questions.iter().filter(|question| question.part.quality.is_some()).collect();
    if scored.is_empty() {
        return String::new();
    }
    let mut text = format!("\n{}", overview(&questions[..questions.len().min(MAX_LISTED)]));
    for question in scored.iter().take(MAX_DETAILED) {
        text += &format!("\nquestion {}\n", visible(question.question));
        if question.options.is_empty() {
            text += "  Its options differ between items, or are not named; --option-names all gives their figures.\n";
        } else {
            text += &confusion(&question.options).to_string();
        }
        text += &coverage(question).to_string();
    }
    if scored.len() > MAX_DETAILED || questions.len() > MAX_LISTED {
        text += &format!("\nThe receipt's `by_question` has the figures of all {} questions.\n", questions.len());
    }
    text
}

fn overview(questions: &[QuestionFigures]) -> Table {
    let row = |question: &QuestionFigures| {
        let quality = question.part.quality.as_ref();
        let majority = question.majority.as_ref();
        vec![
            question.question.into(),
            question.part.refused.to_string(),
            or_dash(quality.map(|quality| accuracy(quality.right, quality.scored))),
            decimals(quality.and_then(|quality| quality.brier), 3),
            percent(majority.map(|majority| majority.accuracy)),
            or_dash(quality.zip(majority).map(|(own, majority)| points(own.accuracy - majority.accuracy))),
            or_dash(majority.map(|majority| majority.option)),
        ]
    };
    let figures = columns(&["question"], &["refused", "accuracy", "Brier", "majority", "points over it"]);
    Table::new(figures.into_iter().chain([Words("majority answer")]), questions.iter().map(row).collect())
}

fn confusion(options: &[OptionFigures]) -> Table {
    let is_wide = options.len() > MAX_COLUMNS;
    let row = |label: &OptionFigures| {
        let mut cells = vec![label.option.into(), label.labelled.to_string()];
        cells.extend([label.precision, label.recall].map(percent));
        if is_wide {
            let mistakes = label.answers.iter().filter(|(answer, _)| **answer != label.option);
            let commonest = mistakes.max_by_key(|(_, count)| **count);
            cells.push(or_dash(commonest.map(|(answer, count)| format!("{answer} ({count})"))));
        } else {
            cells.extend(options.iter().map(|answer| label.answers.get(answer.option).unwrap_or(&0).to_string()));
        }
        cells
    };
    let mut headings = columns(&["label"], &["items", "precision", "recall"]);
    if is_wide {
        headings.push(Words("most often taken for"));
    } else {
        headings.extend(options.iter().map(|answer| Counts(format!("-> {}", answer.option))));
    }
    let met = options.iter().filter(|option| !is_wide || option.labelled + option.predicted > 0);
    Table::new(headings, met.map(row).collect()).indented()
}

fn coverage(question: &QuestionFigures) -> Table {
    let steps = &question.coverage;
    let mut shares = vec!["share answered".to_string()];
    shares.extend(steps.iter().map(|step| percent(Some(step.share))));
    let mut accuracies = vec!["their accuracy".to_string()];
    accuracies.extend(steps.iter().map(|step| percent(step.accuracy)));
    let thresholds = steps.iter().map(|step| Counts(step.threshold.to_string()));
    Table::new([Words("probability from")].into_iter().chain(thresholds), vec![shares, accuracies]).indented()
}
