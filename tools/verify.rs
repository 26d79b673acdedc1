//! `hunch verify`: checks a model that is on this machine, and prints its hashes as `sha256sum` would.

use crate::fetch;
use crate::store::{self, Against, Mode, Verify};
use anyhow::{Result, ensure};
use std::io::Write;

#[derive(clap::Args)]
#[command(mut_args(|flag| fetch::hide(flag, &["verify"])))]
pub struct Args {
    #[command(flatten)]
    which: fetch::Args,
}

pub fn run(Args { mut which }: Args) -> Result<()> {
    // A HUNCH_VERIFY=none that is meant for the server must not turn this command into a pass.
    which.model.verify = Verify::Sha256;
    let source = which.obtain(Mode::Look)?;
    let verified = source.verify()?;
    for (name, sha256) in &verified.files {
        writeln!(std::io::stdout(), "{sha256}  {name}")?;
    }
    ensure!(verified.against != Against::Nothing, "there is nothing to check {} against", source.dir.display());
    let revision = source.revision.map_or(String::new(), |revision| format!(" at {revision}"));
    eprintln!("{}{revision} matches {}", source.name, store::origin(verified.against));
    Ok(())
}
