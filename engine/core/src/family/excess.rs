//! The refusal of a request that has too many tokens, which blames its longest part.

use super::Limits;
use crate::refusal::Refusal;
use crate::request::Question;
use alloc::{format, string::String};

/// How a count of tokens was made.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Exact,
    /// A bound that was found without tokenizing, and is never too high.
    Floor,
}

/// Which of the [`Limits`] is passed.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Prompt,
    Request,
}

/// The tokens of a prompt or a request, by part. The template's own are only in the total.
#[derive(Clone, Copy, Default)]
pub(super) struct Parts<'a> {
    pub total: usize,
    pub knowledge: usize,
    pub state: usize,
    /// The rows of the images before the state.
    pub images: usize,
    pub questions: usize,
    /// The questions whose tokens those are.
    pub asked: &'a [&'a Question],
}

impl Parts<'_> {
    /// The name of the longest, its tokens and what to do about it.
    fn longest(self) -> (String, usize, &'static str) {
        let most = self.knowledge.max(self.state).max(self.images).max(self.questions);
        let name = match self.asked {
            _ if most == self.knowledge => "the knowledge".into(),
            _ if most == self.state => "the state".into(),
            _ if most == self.images => return ("the images together".into(), most, "Send fewer or smaller ones,"),
            [question] => format!("the question `{}`", question.name),
            all => {
                let name = format!("the {} questions together", all.len());
                return (name, most, "Shorten them, send fewer at a time,");
            }
        };
        (name, most, "Shorten it,")
    }
}

impl Limits {
    pub(super) fn of(self, scope: Scope) -> usize {
        match scope {
            Scope::Prompt => self.per_question_context,
            Scope::Request => self.per_request_context,
        }
    }

    pub(super) fn blame(self, scope: Scope, count: Count, parts: Parts) -> Refusal {
        let whole = match scope {
            Scope::Prompt => "prompt",
            Scope::Request => "request",
        };
        let at_least = match count {
            Count::Exact => "",
            Count::Floor => "at least ",
        };
        let (name, tokens, remedy) = parts.longest();
        let cause = format!(
            "The {whole}'s parts come to {at_least}{} tokens; the limit is {}. The longest is {name}, with \
             {at_least}{tokens}.",
            parts.total,
            self.of(scope)
        );
        self.refuse(&cause, &format!("{remedy} or raise {}.", self.setting))
    }

    /// Every refusal for length starts as OpenAI's does, since gateways and agent libraries know it by those words.
    pub fn refuse(self, cause: &str, remedy: &str) -> Refusal {
        let context = self.per_question_context;
        Refusal::max_tokens_exceeded(&format!(
            "This model's maximum context length is {context} tokens. {cause} Nothing was cut. {remedy}"
        ))
    }
}
