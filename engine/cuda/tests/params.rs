//! `src/params.rs` is generated, and committed so that users need no libclang. `HUNCH_BLESS=1` rewrites it.

use bindgen::callbacks::{DeriveInfo, ParseCallbacks};
use std::path::Path;

#[derive(Debug)]
struct TablesArePlainData;

impl ParseCallbacks for TablesArePlainData {
    fn add_derives(&self, info: &DeriveInfo<'_>) -> Vec<String> {
        let tables =
            "KeyRun KeyList AttentionTile Position DeltaChunk DeltaSpan JointRange JointTile TowerImage TowerTile";
        let is_table = tables.split(' ').any(|table| table == info.name);
        if is_table { vec!["bytemuck::Pod".into(), "bytemuck::Zeroable".into()] } else { vec![] }
    }
}

#[test]
fn the_committed_structs_are_what_the_header_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let generated = bindgen::builder()
        .header(root.join("../../kernels-ptx/params.h").to_str().unwrap())
        .disable_header_comment()
        .raw_line("//! Generated from kernels-ptx/params.h by tests/params.rs.")
        .raw_line("#![allow(dead_code, non_camel_case_types)]")
        .blocklist_type("byte|bf16")
        .derive_default(true)
        .no_default("TensorMap|Sm90.*")
        .layout_tests(false)
        .parse_callbacks(Box::new(TablesArePlainData))
        .generate()
        .unwrap()
        .to_string();
    let committed = root.join("src/params.rs");
    if std::env::var_os("HUNCH_BLESS").is_some() {
        std::fs::write(&committed, &generated).unwrap();
    }
    assert_eq!(std::fs::read_to_string(committed).unwrap(), generated);
}
