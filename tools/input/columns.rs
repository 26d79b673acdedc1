//! What each column of a table is for.

use super::TableArgs;
use anyhow::{Context, Result, bail, ensure};

/// Columns of these names, and those named after a question, reach the state only through `--state-column`.
const RESERVED: [&str; 5] = ["id", "set", "group", "label", "expected"];

/// Names are compared without regard to case or the space around them.
pub fn is_same(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

/// What the flags and the questions say of the columns, before the header is known.
pub struct Wanted<'a> {
    args: &'a TableArgs,
    /// Each question, with the column that a flag gives its labels.
    labels: Vec<(&'a str, Option<&'a str>)>,
}

pub struct Columns {
    /// Some may be empty.
    pub names: Vec<String>,
    pub id: Option<usize>,
    pub set: Option<usize>,
    pub group: Option<usize>,
    /// By question.
    pub labels: Vec<(String, usize)>,
    pub state: Vec<usize>,
    /// Whether text under no name would be lost, since no flag chose the state's columns.
    pub needs_names: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(args: &'a TableArgs, questions: &[&'a str]) -> Result<Self> {
        let mut labels: Vec<_> = questions.iter().map(|&question| (question, None)).collect();
        for flag in &args.label_column {
            let paired = |(at, question): (usize, &&str)| Some((at, flag.strip_prefix(question)?.strip_prefix('=')?));
            let only = (questions.len() == 1).then_some((0, flag.as_str()));
            let (at, column) = questions.iter().enumerate().find_map(paired).or(only).with_context(|| {
                format!("--label-column {flag} must be QUESTION=COLUMN, where the questions are {questions:?}")
            })?;
            ensure!(labels[at].1.replace(column).is_none(), "the question {:?} has two label columns", questions[at]);
        }
        Ok(Wanted { args, labels })
    }

    /// Those that flags name, which the header must have.
    pub fn named(&self) -> Vec<&'a str> {
        let TableArgs { id_column, set_column, group_column, state_column, .. } = self.args;
        let named = id_column.iter().chain(set_column).chain(group_column).chain(state_column);
        named.map(String::as_str).chain(self.labels.iter().filter_map(|(_, column)| *column)).collect()
    }

    pub fn is_reserved(&self, name: &str) -> bool {
        RESERVED.into_iter().chain(self.labels.iter().map(|(question, _)| *question)).any(|known| is_same(known, name))
    }

    pub fn place(&self, names: Vec<String>) -> Result<Columns> {
        let find = |name: &str| {
            let mut found = (0..names.len()).filter(|&at| is_same(&names[at], name));
            match (found.next(), found.next()) {
                (Some(one), Some(other)) => bail!("columns {} and {} are both named {name:?}", one + 1, other + 1),
                (found, _) => Ok(found),
            }
        };
        let require = |name: &str| find(name)?.with_context(|| format!("no column is named {name:?} among {names:?}"));
        let named = self.named();
        let role = |flag: Option<&str>, default: &str| match flag {
            Some(name) => require(name).map(Some),
            None if named.iter().any(|name| is_same(name, default)) => Ok(None),
            None => find(default),
        };
        let id = role(self.args.id_column.as_deref(), "id")?;
        let set = role(self.args.set_column.as_deref(), "set")?;
        let group = role(self.args.group_column.as_deref(), "group")?;
        let mut labels = Vec::new();
        for &(question, flag) in &self.labels {
            let mut found = Vec::from_iter(role(flag, question)?);
            if flag.is_none() && self.labels.len() == 1 {
                found.extend([role(None, "label")?, role(None, "expected")?].into_iter().flatten());
            }
            if let Some(&other) = found.iter().find(|&&at| at != found[0]) {
                bail!("{:?} or {:?} could hold the labels. Give --label-column", names[found[0]], names[other]);
            }
            labels.extend(found.first().map(|&at| (question.to_string(), at)));
        }

        let is_hidden = |at: usize| id == Some(at) || labels.iter().any(|&(_, column)| column == at);
        let needs_names = self.args.state_column.is_empty();
        let is_plain = |at: usize| {
            !(names[at].is_empty() || self.is_reserved(&names[at]) || is_hidden(at) || [set, group].contains(&Some(at)))
        };
        let plain = (0..names.len()).filter(|&at| needs_names && is_plain(at)).map(|at| &names[at]);
        let mut state = Vec::new();
        for name in self.args.state_column.iter().chain(plain) {
            let at = require(name)?;
            ensure!(!is_hidden(at), "the column {name:?} holds labels or ids, so the model must not read it");
            ensure!(!state.contains(&at), "--state-column names {name:?} twice");
            state.push(at);
        }
        ensure!(!state.is_empty(), "none of the columns {names:?} is left for the state. Give --state-column");
        Ok(Columns { names, id, set, group, labels, state, needs_names })
    }
}
