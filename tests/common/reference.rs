//! Finds the reference data. The crates' own tests include this file too.

use std::path::{Path, PathBuf};

/// A path inside the reference data. Where that is absent the test is skipped, which in CI is a failure.
pub fn reference_data(relative: &str) -> Option<PathBuf> {
    let root = std::env::var_os("HUNCH_REFERENCE_DATA").map(PathBuf::from);
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find(|dir| dir.join("Cargo.lock").exists());
    let path = root.unwrap_or_else(|| repository.unwrap().join("../shared/data")).join(relative);
    if path.exists() {
        return Some(path);
    }
    skip(&format!("{} is absent", path.display()));
    None
}

/// Says why a test does nothing. CI skips nothing, so there it fails.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}, and CI skips nothing");
    // Written past the test harness's capture, which would hide it when the test passes.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {reason}\n").as_bytes()).unwrap();
}
