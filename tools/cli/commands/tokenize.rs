//! `hunch tokenize`: a model's token ids for a list of texts, or its passes for a list of requests, for the oracle.

use crate::flags::FamilyArgs;
use anyhow::{Context, Result};
use hunch_checkpoint::Checkpoint;
use hunch_core::family::{Limits, SpecialTokens, Tokenizer};
use hunch_core::pass::{Field, Mask, Pass, Segment};
use hunch_core::request::Request;
use serde_json::{Value, json};
use std::io::{self, Read};
use std::{ops::Range, path::PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The model's folder, which is not verified
    folder: PathBuf,
    /// Read requests in place of texts, and print each one's passes or its refusal
    #[arg(long, env = "HUNCH_REQUESTS", value_parser = clap::builder::BoolishValueParser::new())]
    requests: bool,
    #[command(flatten)]
    family: FamilyArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input).context("cannot read standard input")?;
    let checkpoint = args.family.open(&args.folder)?;
    let output = if args.requests {
        of_requests(&checkpoint, args.family.special_tokens, &input)
    } else {
        of_texts(&checkpoint, &input)
    };
    print!("{}", output?);
    Ok(())
}

/// For each mode of `--special-tokens`, each string's ids or why it has none.
fn of_texts(Checkpoint { tokenizer, .. }: &Checkpoint, input: &[u8]) -> Result<Value> {
    let texts: Vec<String> = serde_json::from_slice(input).context("standard input is not a JSON array of strings")?;
    let in_mode = |mode: SpecialTokens| {
        let encode = |text: &String| tokenizer.encode(text, mode).map_or_else(|error| json!(error.0), |ids| json!(ids));
        (mode.name(), texts.iter().map(encode).collect::<Value>())
    };
    Ok([SpecialTokens::Text, SpecialTokens::Parse].map(in_mode).into_iter().collect())
}

fn of_requests(Checkpoint { tokenizer, family, .. }: &Checkpoint, mode: SpecialTokens, input: &[u8]) -> Result<Value> {
    let requests = hunch_core::json::parse_records(input).context("standard input is not JSON")?;
    let limits = Limits::new(family, None)?;
    let describe = |(_, body)| match Request::from_value(body, "")
        .and_then(|request| family.prompt(&request, tokenizer, mode, limits))
    {
        Ok(prompt) => {
            json!({"passes": prompt.passes.iter().map(|whole| pass(&whole)).collect::<Value>(), "input_tokens": prompt.input_tokens})
        }
        Err(refusal) => json!({"refusal": refusal.to_string()}),
    };
    Ok(requests.into_iter().map(describe).collect())
}

/// `reads` count from the pass's first row, and a field's spans from its segment's.
fn pass(pass: &Pass) -> Value {
    let span = |rows: &Range<usize>| json!([rows.start, rows.end]);
    let segment = |Segment { rows, parent, mask, .. }: &Segment| {
        let mask = if *mask == Mask::Causal { "causal" } else { "bidirectional" };
        json!({"rows": span(rows), "parent": parent, "mask": mask})
    };
    let field = |Field { kind, question, options }: &Field| {
        let options: Value = options.iter().map(span).collect();
        json!({"kind": kind, "question": span(question), "options": options})
    };
    let segments: Value = pass.segments().iter().map(segment).collect();
    let fields: Value = pass.fields().map(field).collect();
    json!({"tokens": pass.tokens(), "segments": segments, "reads": pass.reads(), "fields": fields})
}
