//! `hunch verify`: checks a model that is on this machine, and prints its hashes as `sha256sum` would.

use super::fetch;
use crate::flags::{Verify, hide};
use anyhow::{Result, ensure};
use hunch_checkpoint::verify::Against;
use hunch_hub::Mode;

#[derive(clap::Args)]
#[command(mut_args(|flag| hide(flag, &["verify", "family"])))]
pub struct Args {
    #[command(flatten)]
    which: fetch::Args,
}

pub fn run(Args { mut which }: Args) -> Result<()> {
    // A HUNCH_VERIFY=none that is meant for the server must not turn this command into a pass.
    which.model.verify = Verify::Sha256;
    let located = which.obtain(Mode::Look)?;
    let verified = located.verify()?;
    let source = located.source;
    for (name, sha256) in &verified.files {
        println!("{sha256}  {name}");
    }
    ensure!(verified.against != Against::Nothing, "there is nothing to check {} against", source.dir.display());
    let revision = source.revision.map_or(String::new(), |revision| format!(" at {revision}"));
    eprintln!("{}{revision} matches {}", source.name, verified.against.origin());
    Ok(())
}
