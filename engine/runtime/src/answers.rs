//! A request's answers, as a program reads them.

use hunch_core::answer::Answer;
use hunch_core::response::Response;

/// The answers to a request's questions. Indexing by a name that was not asked panics.
#[derive(Clone, Debug, PartialEq)]
pub struct Answers {
    /// The request's tokens, those of its knowledge included.
    pub input_tokens: usize,
    /// How many of those were not computed again, because its knowledge or the beginning of its state was held.
    pub cached_tokens: usize,
    /// The fields of a request from JSON that were not read.
    pub ignored_fields: Vec<String>,
    by_name: Vec<(String, Answer)>,
}

impl Answers {
    pub(crate) fn new(Response { request, answers, usage }: Response) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            ignored_fields: request.ignored_fields,
            by_name: request.questions.into_iter().map(|question| question.name).zip(answers).collect(),
        }
    }

    /// The answer to the question of this name.
    pub fn get(&self, name: &str) -> Option<&Answer> {
        self.iter().find(|(asked, _)| *asked == name).map(|(_, answer)| answer)
    }

    /// Each question's name and answer, in the order asked.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Answer)> {
        self.by_name.iter().map(|(name, answer)| (name.as_str(), answer))
    }
}

impl std::ops::Index<&str> for Answers {
    type Output = Answer;

    fn index(&self, name: &str) -> &Answer {
        self.get(name).unwrap_or_else(|| panic!("no question was named {name:?}"))
    }
}
