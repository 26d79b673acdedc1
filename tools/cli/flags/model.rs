//! The flags that name a model, and say where it is kept and how it is checked.

use hunch_hub::{Mode, Store};
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A name from `hunch models`, a hub repository (OWNER/NAME or OWNER/NAME@REVISION) or a folder
    /// [default: d3-ultra-nvfp4 if the GPU holds it, else d3-lite]
    #[arg(long, env = "HUNCH_MODEL")]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheArgs,
    /// How the model's files are checked before use
    #[arg(long, env = "HUNCH_VERIFY", value_enum, default_value = "sha256")]
    pub verify: Verify,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Model")]
pub struct CacheArgs {
    /// Where downloaded models are kept [default: ~/.cache/hunch]
    #[arg(long, env = "HUNCH_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

impl CacheArgs {
    /// The cache's folder, unless the user has no home and named none.
    pub fn root(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(hunch_hub::default_root)
    }

    pub fn store(&self, mode: Mode) -> Store<'_> {
        Store { cache_dir: self.cache_dir.as_deref(), mode, takes_any_prompt: false }
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Sha256,
    None,
}
