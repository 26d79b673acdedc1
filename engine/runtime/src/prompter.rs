//! Turns a request into passes, and their logits into its response. It never waits for the device.

use crate::token_cache::TokenCache;
use crate::vision::{Pictures, RecentImages};
use hunch_checkpoint::Tokenizer;
use hunch_core::answer::Scoring;
use hunch_core::family::{Family, Limits, Prompt, SpecialTokens, Tally, Temperatures};
use hunch_core::image::Image;
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::{Reader, Request};
use hunch_core::response::{Response, Usage};
use hunch_core::schedule::{Computed, Job};
use std::sync::Arc;

/// All that decides how a model is asked. Any thread may use it.
pub struct Prompter {
    pub(crate) family: Family,
    pub(crate) tokenizer: TokenCache<Tokenizer>,
    pub(crate) special_tokens: SpecialTokens,
    pub(crate) limits: Limits,
    pub(crate) temperatures: Temperatures,
    pub(crate) scoring: Scoring,
    /// Whether states are kept and reused.
    pub(crate) reuses: bool,
    pub(crate) recent_images: RecentImages,
}

/// A request with its prompt written and tokenized, and the rules for reading its logits.
#[derive(Clone)]
pub struct Prepared {
    /// The request, which its response gives back.
    pub request: Request,
    /// Its passes, and the way back from their logits.
    pub prompt: Prompt,
    /// Its images that have no rows yet. Their files are no longer in the request.
    pub pictures: Pictures,
    /// Whose request it is.
    pub(crate) client: usize,
    pub(crate) temperatures: Temperatures,
    pub(crate) scoring: Scoring,
}

impl Prompter {
    /// How many tokens a request may have.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The most options that one question may have.
    pub fn most_options(&self) -> usize {
        self.family.most_options()
    }

    /// The tokens that a prompt with this knowledge starts with, and the job that has them held for that client.
    pub fn pack(&self, knowledge: &str, client: usize) -> Result<(usize, Job), Refusal> {
        let (tokens, job) = self.family.pack(knowledge, &self.tokenizer.of(client), self.limits)?;
        Ok((tokens, Job { client, ..job }))
    }

    /// Reads the bodies of requests to this model, under its served name and then its aliases.
    pub fn reader<'a>(&'a self, names: &'a [String]) -> Reader<'a> {
        Reader { names, images: &self.family.images }
    }

    /// Writes and tokenizes a request's prompt, and decodes its images.
    pub fn prepare(&self, request: Request) -> Result<Prepared, Refusal> {
        let mut prepared = self.measure(request, 0)?;
        prepared.pictures.decode()?;
        Ok(prepared)
    }

    /// All of [`Self::prepare`] but the decoding, which is slow and which only a request within every limit gets.
    /// Requests share what is kept of their images, knowledge and states only if their `client` is the same.
    pub fn measure(&self, mut request: Request, client: usize) -> Result<Prepared, Refusal> {
        let (pictures, images) = self.take_in(&mut request, client)?;
        let tokenizer = self.tokenizer.of(client);
        let prompt = self.family.prompt_with_images(&request, &images, &tokenizer, self.special_tokens, self.limits)?;
        let mut prepared =
            Prepared { request, prompt, pictures, client, temperatures: self.temperatures, scoring: self.scoring };
        if !self.reuses {
            prepared.forgo_reuse();
        }
        Ok(prepared)
    }

    /// Counts the tokens that [`Self::measure`] would give a request, also if they are too many.
    pub fn count(&self, request: &mut Request, client: usize) -> Result<Tally, Refusal> {
        let (_, images) = self.take_in(request, client)?;
        self.family.count(request, &images, &self.tokenizer.of(client), self.special_tokens, self.limits)
    }

    /// What comes before a request's prompt is written: the last checks of its fields, and its images' sizes.
    fn take_in(&self, request: &mut Request, client: usize) -> Result<(Pictures, Vec<Arc<Image>>), Refusal> {
        if request.knowledge_name.is_some() {
            return Err(Request::unknown_knowledge());
        }
        if request.attention_mode != Value::Null && !self.family.facts().takes_requested_mask {
            request.ignored_fields.insert(0, "attention_mode".into());
        }
        Pictures::measure(request, &self.family, client, &self.recent_images)
    }
}

impl Prepared {
    /// Has its state computed whole, and not kept.
    pub fn forgo_reuse(&mut self) {
        self.prompt.keepable_tokens = 0;
    }

    /// The response, from what its passes gave.
    pub(crate) fn respond(self, Computed { logits, cost }: &Computed) -> hunch_core::Result<Response> {
        let Self { request, prompt, temperatures, scoring, .. } = self;
        let option_logits = prompt.option_logits(&request.questions, logits, temperatures)?;
        let mut answers = scoring.answers(&request.questions, &option_logits)?;
        prompt.calibrate_boxes(&mut answers);
        let usage = Usage {
            input_tokens: prompt.input_tokens,
            cached_tokens: cost.reused_rows,
            cache_write_tokens: cost.kept_rows,
        };
        Ok(Response { request, answers, usage })
    }
}
