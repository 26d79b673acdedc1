//! `hunch synth`: a checkpoint of seeded random weights in a real model's exact format.

use anyhow::Result;
use hunch_checkpoint::random::preset;
use hunch_convert::synth;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose tensors, formats and files to imitate. `micro` is the cheapest there can be, for load tests on a CPU
    #[arg(long, env = "HUNCH_LIKE", value_parser = clap::builder::PossibleValuesParser::new(preset::names().chain([preset::MICRO])), ignore_case = true)]
    like: String,
    /// Four narrow layers, a few megabytes in all, in place of the real size
    #[arg(long, env = "HUNCH_TINY", value_parser = clap::builder::BoolishValueParser::new())]
    tiny: bool,
    /// A tokenizer.json to use in place of a generated one
    #[arg(long, env = "HUNCH_TOKENIZER", value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// The same seed gives the same files
    #[arg(long, env = "HUNCH_SEED", default_value_t = 0)]
    seed: u64,
    /// The folder to write: new, empty, or one that this command wrote before
    #[arg(long, env = "HUNCH_OUT", value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let like = args.like.to_lowercase();
    let options = synth::Options {
        like,
        tiny: args.tiny,
        tokenizer: args.tokenizer.clone(),
        seed: args.seed,
        out: args.out.clone(),
    };
    let bytes = synth::write(&options)?;
    println!("wrote {bytes} bytes of random weights like {} to {}", options.like, args.out.display());
    Ok(())
}
