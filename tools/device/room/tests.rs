//! Plans for full-size models, which need only their shapes.

use super::*;
use crate::device::{Device, DeviceArgs, Fit, Machine, size};
use crate::synth::outline;
use clap::Parser;
use hunch_cuda::Card;

const OPERATORS: &str = "--memory-budget 16851MiB --max-context 36864";
const FREE_BYTES: u64 = 78 << 30;

fn d3_ultra_nvfp4() -> Model {
    outline("d3-ultra-nvfp4").unwrap().0
}

#[derive(Parser)]
#[command(args_override_self = true)]
struct Flags {
    #[command(flatten)]
    device: DeviceArgs,
    #[arg(long, default_value_t = 32_768)]
    max_context: usize,
    #[arg(long, default_value_t = 0)]
    pack_mib: u64,
    #[arg(long, default_value_t = 2)]
    prompts_a_pass: usize,
}

/// And the longest pass of a model that shares the state.
fn h100(flags: &str) -> Result<(Cuda, usize)> {
    let Flags { device, max_context, pack_mib, prompts_a_pass } =
        Flags::try_parse_from(["hunch"].into_iter().chain(flags.split_whitespace()))?;
    let card = Card {
        ordinal: 0,
        name: "NVIDIA H100".into(),
        capability: (9, 0),
        multiprocessors: 132,
        l2_bytes: 50 << 20,
        integrated: false,
        cuda_version: 13_000,
    };
    let cuda = Cuda::new(&card, &DeviceArgs { pack_bytes: pack_mib * MIB, ..device }, None)?;
    Ok((Cuda { prompts_a_pass, ..cuda }, prompts_a_pass * max_context))
}

fn on_an_h100(model: &Model, flags: &str, free_bytes: u64) -> Result<MemoryPlan> {
    let (cuda, max_pass_rows) = h100(flags)?;
    cuda.admit(Demand { model, max_pass_rows, free_bytes: Some(free_bytes) })
}

#[test]
fn a_listing_names_the_mildest_format_in_which_a_start_is_admitted() {
    let model = outline("d3-ultra").unwrap().0;
    let (fp8, nvfp4) = (Fit::Requantized(Requantize::Fp8), Fit::Requantized(Requantize::Nvfp4));
    for (gibibytes, fit, admitted) in [(78, Fit::Yes, 3), (40, fp8, 2), (22, nvfp4, 1), (12, Fit::No, 0)] {
        let (cuda, rows) = h100("").unwrap();
        let machine =
            Machine { device: Device::Cuda(cuda), free_bytes: Some(gibibytes << 30), host_bytes: Some(1 << 32) };
        let need = machine.need(&model, rows).unwrap();
        assert_eq!((need.fit, need.bytes), (fit, on_an_h100(&model, "", FREE_BYTES).unwrap().total_bytes()));
        let starts =
            ["", "--requantize fp8", "--requantize nvfp4"].map(|flags| on_an_h100(&model, flags, gibibytes << 30));
        assert_eq!(starts.iter().flatten().count(), admitted);
        let names_fp8 = starts[0].as_ref().is_err_and(|refusal| refusal.to_string().contains("--requantize fp8 (ch"));
        assert_eq!(names_fp8, fit == fp8);
        assert_eq!(machine.need(&outline("smollm2-135m-instruct").unwrap().0, rows).unwrap().fit, Fit::OnTheCpu);

        let device = Device::Cpu { precision: Precision::Exact, threads: None, requantize: None, pack_bytes: 0 };
        let host = Machine { device, free_bytes: None, host_bytes: Some(gibibytes << 30) };
        assert_eq!(host.need(&model, rows).unwrap().fit, fit);
    }
}

#[test]
fn the_27b_fits_an_operators_share_with_full_panels_once_it_is_requantized() {
    let model = d3_ultra_nvfp4();
    for kernels in ["", "--kernels sm121-twin", "--precision exact"] {
        let plan = on_an_h100(&model, &format!("{OPERATORS} --requantize nvfp4 {kernels}"), FREE_BYTES).unwrap();
        assert!(plan.total_bytes() <= 16_851 * MIB && plan.arena_bytes <= 3 << 30, "{plan:?}");
        assert!((13_680..13_800).contains(&(plan.weight_bytes / 1_000_000)), "{plan:?}");
        assert_eq!(plan.panel_rows, plan.wanted_panel_rows);

        let refusal = on_an_h100(&model, &format!("{OPERATORS} {kernels}"), FREE_BYTES).unwrap_err().to_string();
        assert!(refusal.contains("\n  --requantize nvfp4 (changes the answers)"), "{refusal}");
    }
}

#[test]
fn packs_get_what_the_budget_leaves_and_never_shrink_the_panels() {
    let model = d3_ultra_nvfp4();
    let plan = |flags: &str, free| on_an_h100(&model, &format!("--pack-mib 2048 {flags}"), free).unwrap();
    let (roomy, bounded) = (plan("", FREE_BYTES), plan(&format!("{OPERATORS} --requantize nvfp4"), FREE_BYTES));
    assert_eq!((roomy.pack_bytes, bounded.panel_rows), (2048 * MIB, bounded.wanted_panel_rows));
    assert!(bounded.pack_bytes > 1024 * MIB && bounded.total_bytes() == 16_850 * MIB, "{bounded:?}");
    assert_eq!(plan("", roomy.least_free_bytes() + 100 * MIB).pack_bytes, 50 * MIB);
}

#[test]
fn the_arena_grows_in_step_with_the_context() {
    let model = d3_ultra_nvfp4();
    let arena = |tokens| on_an_h100(&model, &format!("--max-context {tokens}"), FREE_BYTES).unwrap().arena_bytes;
    let [short, middle, long] = [65_536, 131_072, 196_608].map(arena);
    assert!((middle - short).abs_diff(long - middle) <= 8 * MIB && long - middle < 2 << 30, "{short} {middle} {long}");
}

#[test]
fn panels_shrink_for_a_budget_and_for_free_memory_before_anything_is_refused() {
    let model = d3_ultra_nvfp4();
    let full = on_an_h100(&model, "", FREE_BYTES).unwrap();
    let by_budget = on_an_h100(&model, &format!("--memory-budget {}B", full.total_bytes() - 200 * MIB), FREE_BYTES);
    let by_room = on_an_h100(&model, "", full.least_free_bytes() - 200 * MIB);
    let (by_budget, by_room) = (by_budget.unwrap(), by_room.unwrap());
    assert!(by_budget == by_room && by_room.panel_rows < full.panel_rows, "{by_budget:?}, {by_room:?}");
    assert!((200 * MIB..240 * MIB).contains(&(full.total_bytes() - by_room.total_bytes())), "{by_room:?}");
}

#[test]
fn every_remedy_fits_and_is_the_last_that_does() {
    let model = d3_ultra_nvfp4();
    let mut kinds = std::collections::BTreeSet::new();
    for (flags, free) in [
        (OPERATORS, "78GiB"),
        ("--memory-budget 18GiB --max-context 131072 --kernels sm121-twin", "78GiB"),
        ("--memory-budget 15GB --max-context 131072", "16GiB"),
        ("--max-context 131072 --precision exact", "17GiB"),
        ("--max-context 262144 --prompts-a-pass 1", "17GiB"),
    ] {
        let fits = |more: &str| on_an_h100(&model, &format!("{flags} {more}"), size::parse(free).unwrap());
        let refusal = fits("").unwrap_err().to_string();
        for remedy in refusal.lines().filter_map(|line| line.strip_prefix("  ")?.split(" (").next()) {
            assert!(fits(remedy).is_ok(), "{refusal}");
            kinds.extend(remedy.split(' ').filter(|word| word.starts_with("--")).map(String::from));
            let (flag, value) = remedy.rsplit_once(' ').unwrap();
            let further = match (value.parse::<usize>(), size::parse(value)) {
                (Ok(tokens), _) => format!("{flag} {}", tokens + 1),
                (_, Ok(bytes)) => format!("{flag} {}B", bytes - MIB),
                _ => continue,
            };
            assert!(fits(&further).is_err(), "{further} fits too: {refusal}");
        }
    }
    assert!(["--max-context", "--memory-budget", "--requantize"].iter().all(|kind| kinds.contains(*kind)), "{kinds:?}");
    let hopeless = on_an_h100(&model, "--memory-budget 8GiB", 9 << 30).unwrap_err().to_string();
    assert!(hopeless.contains("9216 MiB is available") && hopeless.ends_with("a smaller --model."), "{hopeless}");
}
