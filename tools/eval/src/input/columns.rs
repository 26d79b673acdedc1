//! What each column of a table is for.

use super::options::TableOptions;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};

/// Columns of these names, and those named after a question, reach the state only through `--state-column`.
const RESERVED: [&str; 5] = ["id", "set", "group", "label", "expected"];

/// Names are compared without regard to case or the space around them.
pub fn is_same(one: &str, other: &str) -> bool {
    folded(one) == folded(other)
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// What the flags and the questions say of the columns, before the header is known.
pub struct Wanted<'a> {
    options: &'a TableOptions,
    /// Each question, with the column that a flag gives its labels.
    labels: Vec<(&'a str, Option<&'a str>)>,
}

pub struct Columns {
    /// Some may be empty.
    pub names: Vec<String>,
    pub id: Option<usize>,
    pub set: Option<usize>,
    pub group: Option<usize>,
    /// Each labelled question's name, and the column of its labels.
    pub labels: Vec<(String, usize)>,
    /// The questions that have no column of labels, and that `--unlabelled` does not excuse.
    pub lacking_labels: Vec<String>,
    pub state: Vec<usize>,
    /// Each column of paths to images, under the name that its flag gave it.
    pub images: Vec<(String, usize)>,
    /// Whether text under no name would be lost, since no flag chose the state's columns.
    pub needs_names: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(options: &'a TableOptions, questions: &[&'a str]) -> Result<Self> {
        let mut labels: Vec<_> = questions.iter().map(|&question| (question, None)).collect();
        for flag in &options.label_column {
            let paired = |(at, question): (usize, &&str)| Some((at, flag.strip_prefix(question)?.strip_prefix('=')?));
            let only = (questions.len() == 1).then_some((0, flag.as_str()));
            let (at, column) = questions.iter().enumerate().find_map(paired).or(only).with_context(|| {
                format!("--label-column {flag} must be QUESTION=COLUMN, where the questions are {questions:?}")
            })?;
            ensure!(labels[at].1.replace(column).is_none(), "the question {:?} has two label columns", questions[at]);
        }
        for name in &options.unlabelled {
            let (_, column) = labels
                .iter()
                .find(|(question, _)| question == name)
                .with_context(|| format!("--unlabelled {name} is none of the questions {questions:?}"))?;
            ensure!(column.is_none(), "the question {name:?} has both --label-column and --unlabelled");
        }
        Ok(Wanted { options, labels })
    }

    /// The columns that flags name, which the header must have.
    pub fn named(&self) -> Vec<&'a str> {
        let TableOptions { id_column, set_column, group_column, state_column, image_column, .. } = self.options;
        let named = id_column.iter().chain(set_column).chain(group_column).chain(state_column).chain(image_column);
        named.map(String::as_str).chain(self.labels.iter().filter_map(|(_, column)| *column)).collect()
    }

    pub fn is_reserved(&self, name: &str) -> bool {
        RESERVED.into_iter().chain(self.labels.iter().map(|(question, _)| *question)).any(|known| is_same(known, name))
    }

    pub fn place(&self, names: Vec<String>) -> Result<Columns> {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, name) in names.iter().enumerate() {
            places.entry(folded(name)).or_default().push(at);
        }
        let find = |name: &str| match places.get(&folded(name)).map_or(&[][..], Vec::as_slice) {
            [one, other, ..] => bail!("columns {} and {} are both named {name:?}", one + 1, other + 1),
            found => Ok(found.first().copied()),
        };
        let require = |name: &str| find(name)?.with_context(|| format!("no column is named {name:?} among {names:?}"));
        let named = self.named();
        let role = |flag: Option<&str>, default: &str| match flag {
            Some(name) => require(name).map(Some),
            None if named.iter().any(|name| is_same(name, default)) => Ok(None),
            None => find(default),
        };
        // pandas and R write their rows' names under no name.
        let index = names.first().is_some_and(String::is_empty).then_some(0);
        let id = role(self.options.id_column.as_deref(), "id")?.or(index);
        let set = role(self.options.set_column.as_deref(), "set")?;
        let group = role(self.options.group_column.as_deref(), "group")?;
        let mut labels = Vec::new();
        let mut lacking_labels = Vec::new();
        for &(question, flag) in &self.labels {
            if self.options.unlabelled.iter().any(|name| name == question) {
                continue;
            }
            let mut found = Vec::from_iter(role(flag, question)?);
            if flag.is_none() && self.labels.len() == 1 {
                found.extend([role(None, "label")?, role(None, "expected")?].into_iter().flatten());
            }
            if let Some(&other) = found.iter().find(|&&at| at != found[0]) {
                bail!("{:?} or {:?} could hold the labels. Give --label-column", names[found[0]], names[other]);
            }
            match found.first() {
                Some(&at) => labels.push((question.to_string(), at)),
                None => lacking_labels.push(question.to_string()),
            }
        }

        let images = self.options.image_column.iter().map(|name| Ok((name.clone(), require(name)?)));
        let images = images.collect::<Result<Vec<_>>>()?;
        let is_hidden = |at: usize| id == Some(at) || labels.iter().chain(&images).any(|&(_, column)| column == at);
        let needs_names = self.options.state_column.is_empty();
        let is_plain = |at: usize| {
            !(names[at].is_empty() || self.is_reserved(&names[at]) || is_hidden(at) || [set, group].contains(&Some(at)))
        };
        let plain = (0..names.len()).filter(|&at| needs_names && is_plain(at)).map(|at| &names[at]);
        let mut state = Vec::new();
        let mut taken = HashSet::new();
        for name in self.options.state_column.iter().chain(plain) {
            let at = require(name)?;
            ensure!(!is_hidden(at), "the column {name:?} holds labels, ids or paths, so the model must not read it");
            ensure!(taken.insert(at), "--state-column names {name:?} twice");
            state.push(at);
        }
        ensure!(
            !(state.is_empty() && images.is_empty()),
            "none of the columns {names:?} is left for the state. Give --state-column"
        );
        Ok(Columns { names, id, set, group, labels, lacking_labels, state, images, needs_names })
    }
}
