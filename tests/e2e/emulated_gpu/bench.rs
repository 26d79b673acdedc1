//! The benchmark's measurements of a card. The emulator's times mean nothing, but their bookkeeping is a real card's.

use super::{H100, is_built_for, on};
use crate::common::succeeds;
use serde_json::Value;

const ROWS: u64 = 96;

#[test]
fn the_profile_and_the_gemms_account_for_a_whole_pass() {
    if !is_built_for("sm_90a") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let mut bench = on(H100);
    bench.args(["bench", "--synthetic", "--tiny", "--limit", "0", "--profile", "--gemms", "--sweep", "96,97"]);
    bench.args(["--max-context", "96", "--kernel-check-seconds", "600", "--results", ".", "--cache-dir", "cache"]);
    let output = succeeds(bench.current_dir(dir.path()));
    let path = output.lines().last().unwrap().strip_prefix("receipt: ").unwrap();
    let receipt: Value = serde_json::from_slice(&std::fs::read(dir.path().join(path)).unwrap()).unwrap();

    // The tiny model has six shapes of projection.
    let gemms = output.lines().skip_while(|line| !line.starts_with("GEMM")).skip(1);
    let gemms: Vec<_> = gemms.take_while(|line| !line.starts_with("all of a pass's GEMMs at 96 rows")).collect();
    assert!(gemms.len() == 6 && gemms[0].contains("1536 x 256    96"), "{output}");

    let [profile] = &receipt["profile"].as_array().unwrap()[..] else { panic!("one size is within the context") };
    assert_eq!([&profile["rows"], &receipt["sweep"][0]["rows"]], [ROWS; 2]);
    // Two DeltaNet layers and two of attention, in turn. The last gives every row its keys, and one row the rest.
    let (hidden, rest_rows) = (256, 3 * ROWS + 1);
    let expected = [
        ("embed", 1, Some(0)),
        ("norm", 9, Some(0)),
        ("delta_in", 2, Some(2 * 2 * ROWS * 1536 * hidden)),
        ("delta", 2, Some(2 * 2 * ROWS * (8 * hidden + 4 * 3 * 128 * 128))),
        ("qkv", 3, Some(2 * (ROWS * 3072 + ROWS * 1024 + 2048) * hidden)),
        ("store_keys", 2, Some(0)),
        ("attend", 2, None),
        ("out", 4, Some(2 * (2 * ROWS * 512 + (ROWS + 1) * 1024) * hidden)),
        ("gate_up", 4, Some(2 * rest_rows * 768 * hidden)),
        ("down", 4, Some(2 * rest_rows * 384 * hidden)),
        ("gather_reads", 1, Some(0)),
        ("logits", 1, Some(0)),
    ];
    let operations = profile["operations"].as_array().unwrap();
    assert_eq!(operations.len(), expected.len());
    for (operation, (name, calls, flops)) in operations.iter().zip(expected) {
        assert!(operation["name"] == name && operation["calls"] == calls, "{operation}");
        assert!(flops.is_none_or(|flops| operation["flops"] == flops), "{operation}");
        let [in_pass, alone, bytes, rate, share] =
            ["in_pass_ms", "alone_ms", "bytes", "gb_per_s", "share_of_read_ceiling"]
                .map(|field| operation[field].as_f64().unwrap());
        let ceiling = receipt["ceilings"]["read_gb_per_s"].as_f64().unwrap();
        assert!(in_pass > 0.0 && (rate * alone * 1e6 / bytes - 1.0).abs() < 1e-3, "{operation}");
        assert!((share * ceiling / rate - 1.0).abs() < 1e-3, "{operation}");
        assert!(output.lines().any(|line| line.starts_with(name) && line.contains(&format!("{calls} "))), "{output}");
    }
}
