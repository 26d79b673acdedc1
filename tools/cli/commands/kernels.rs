//! `hunch kernels`: the GPU code inside this binary.

use anyhow::{Context, Result};
use hunch_cuda::Image;
use hunch_runtime::internal::IMAGES;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Also write each image's PTX and cubin into this folder.
    #[arg(long, env = "HUNCH_DUMP", value_name = "DIR")]
    dump: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if IMAGES.is_empty() {
        println!("This build has no GPU kernels: it was made without nvcc.");
        return Ok(());
    }
    println!("{:<8} {:<16} {:>11} {:>11}", "target", "file", "cubin bytes", "PTX bytes");
    for Image { target, file, cubin, ptx } in IMAGES {
        println!("{target:<8} {file:<16} {:>11} {:>11}", cubin.len(), ptx.len());
        let Some(dir) = &args.dump else { continue };
        for (kind, bytes) in [("cubin", cubin), ("ptx", ptx)] {
            let path = dir.join(format!("{file}.{target}.{kind}"));
            let written = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(&path, bytes));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
