//! Plans for the 27B at full size.

use super::*;
use crate::demand::TowerDemand;
use crate::error::classify;
use crate::gpu::examples::{FREE_BYTES, demand, on_an_h100, outlined, spark};
use crate::options::{Kernels, Options};
use hunch_checkpoint::random::tower::random_tower;
use hunch_core::pass::Mask;
use hunch_core::tower::TowerGeometry;

const GIB: u64 = 1 << 30;
/// An operator's share of a card, and the context that they need in it.
const SHARE_BYTES: u64 = 16_851 * MIB;
const SHARE_CONTEXT: usize = 36_864;

fn plan(gpu: &Gpu, max_context: usize, free_bytes: u64) -> Result<MemoryPlan, Error> {
    gpu.fitting_plan(demand(&outlined("d3-ultra-nvfp4"), max_context), Some(free_bytes)).map_err(classify)
}

fn within(budget_bytes: u64, gpu: &Gpu) -> Gpu {
    Gpu { budget_bytes: Some(budget_bytes), ..gpu.clone() }
}

fn plain() -> Gpu {
    on_an_h100(|_| {})
}

fn twin() -> Gpu {
    on_an_h100(|options| options.advanced.kernels = Kernels::Sm121Twin)
}

#[test]
fn the_27b_fits_an_operators_share_with_full_panels_once_it_is_requantized() {
    for gpu in [plain(), twin(), plain().at(Precision::Exact)] {
        let gpu = within(SHARE_BYTES, &gpu);
        let fitting = plan(&Gpu { requantize: Some(Nvfp4), ..gpu.clone() }, SHARE_CONTEXT, FREE_BYTES).unwrap();
        assert!(fitting.total_bytes() <= SHARE_BYTES && fitting.arena_bytes <= 3 * GIB, "{fitting:?}");
        assert!((13_680..13_800).contains(&(fitting.weight_bytes / 1_000_000)), "{fitting:?}");
        assert_eq!(fitting.panel_rows, fitting.wanted_panel_rows);

        let refusal = plan(&gpu, SHARE_CONTEXT, FREE_BYTES).unwrap_err();
        let requantized = Alternative::Smaller { requantize: Some(Nvfp4), is_exact: false, max_context: None };
        assert!(refusal.alternatives().contains(&requantized), "{refusal:?}");
        assert!(matches!(refusal.kind(), ErrorKind::OutOfMemory { available_bytes: SHARE_BYTES, .. }), "{refusal:?}");
    }
}

#[test]
fn packs_get_what_the_budget_leaves_and_never_shrink_the_panels() {
    let gpu = on_an_h100(|options| options.pack_bytes = Some(2 * GIB));
    let roomy = plan(&gpu, 32_768, FREE_BYTES).unwrap();
    assert_eq!(roomy.pack_bytes, 2 * GIB);

    let shared = Gpu { requantize: Some(Nvfp4), ..within(SHARE_BYTES, &gpu) };
    let bounded = plan(&shared, SHARE_CONTEXT, FREE_BYTES).unwrap();
    assert_eq!(bounded.panel_rows, bounded.wanted_panel_rows);
    assert!(bounded.pack_bytes > GIB && bounded.total_bytes() == 16_850 * MIB, "{bounded:?}");
    assert_eq!(plan(&gpu, 32_768, full_speed().least_free_bytes() + 100 * MIB).unwrap().pack_bytes, 50 * MIB);
}

#[test]
fn the_tower_goes_before_the_packs_and_is_dropped_before_a_panel_is_shortened() {
    let model = outlined("d3-ultra-nvfp4");
    let geometry = TowerGeometry { width: 144, heads: 2, intermediate: 272, output: 5120, table_side: 48 };
    let tower = random_tower(geometry, 1, 0).unwrap();
    let seeing = TowerDemand { tower: &tower, most_patches: 6400, held_rows: 1000 };
    let demand = Demand { tower: Some(seeing), ..demand(&model, 32_768) };
    let gpu = on_an_h100(|options| options.pack_bytes = Some(2 * GIB));
    let tower_bytes = gpu.tower_bytes(seeing).unwrap();
    let planned = |more_bytes| {
        let plan = within(full_speed().total_bytes() + more_bytes, &gpu).fitting_plan(demand, None).unwrap();
        assert_eq!(plan.panel_rows, plan.wanted_panel_rows);
        (plan.tower_bytes, plan.pack_bytes)
    };
    assert_eq!(planned(tower_bytes), (tower_bytes, 0));
    assert_eq!(planned(tower_bytes - 2 * MIB), (0, tower_bytes - 2 * MIB));

    // On a Spark the rows in the host's memory come out of the same budget.
    let on_a_spark = Gpu::new(&spark(), &Options::default()).unwrap();
    let without_rows = on_a_spark.tower_bytes(TowerDemand { held_rows: 0, ..seeing }).unwrap();
    assert_eq!(on_a_spark.tower_bytes(seeing).unwrap() - without_rows, 1000 * 5120 * 2);
}

#[test]
fn the_middle_lane_fits_an_operators_share_and_the_default_pool_holds_the_longest_state_twice() {
    let model = outlined("d3-ultra-nvfp4");
    let kept_state = Some((Mask::Bidirectional, SHARE_CONTEXT));
    let demand = Demand { middle_pass_rows: 10_240, kept_state, ..demand(&model, SHARE_CONTEXT) };
    let gpu = Gpu { requantize: Some(Nvfp4), ..on_an_h100(|options| options.pack_bytes = None) };
    let roomy = gpu.fitting_plan(demand, Some(FREE_BYTES)).unwrap();
    let key_bytes = SHARE_CONTEXT as u64 * (64 << 10);
    assert!((2 * key_bytes..2 * key_bytes + 300 * MIB).contains(&roomy.pack_bytes), "{roomy:?}");

    let shared = within(SHARE_BYTES, &gpu).fitting_plan(demand, Some(FREE_BYTES)).unwrap();
    assert_eq!((shared.lane_rows, shared.panel_rows), ([4608, 10_240, 73_728], shared.wanted_panel_rows));

    // The vision tower leaves the share about so much less.
    let beside_tower = within(SHARE_BYTES - 1150 * MIB, &gpu).fitting_plan(demand, Some(FREE_BYTES)).unwrap();
    assert_eq!((beside_tower.lane_rows, beside_tower.panel_rows), ([0, 10_240, 73_728], 4608));
    let tight_bytes = beside_tower.total_bytes() - beside_tower.pack_bytes - MIB;
    let tight = within(tight_bytes, &gpu).fitting_plan(demand, Some(FREE_BYTES)).unwrap();
    assert_eq!((tight.lane_rows, tight.panel_rows), ([0, 4608, 73_728], 4608));
}

/// The plan with full panels and nothing that only spare memory buys.
fn full_speed() -> MemoryPlan {
    plain().plan(demand(&outlined("d3-ultra-nvfp4"), 32_768), None).unwrap()
}

#[test]
fn the_arena_grows_in_step_with_the_context() {
    let arena = |tokens| plan(&plain(), tokens, FREE_BYTES).unwrap().arena_bytes;
    let [short, middle, long] = [65_536, 131_072, 196_608].map(arena);
    assert!((middle - short).abs_diff(long - middle) <= 8 * MIB && long - middle < 2 * GIB, "{short} {middle} {long}");
}

#[test]
fn panels_shrink_for_a_budget_and_for_free_memory_before_anything_is_refused() {
    let full = full_speed();
    let by_budget = plan(&within(full.total_bytes() - 200 * MIB, &plain()), 32_768, FREE_BYTES).unwrap();
    let by_room = plan(&plain(), 32_768, full.least_free_bytes() - 200 * MIB).unwrap();
    assert!(by_budget == by_room && by_room.panel_rows < full.panel_rows, "{by_budget:?}, {by_room:?}");
    assert!((200 * MIB..240 * MIB).contains(&(full.total_bytes() - by_room.total_bytes())), "{by_room:?}");
}

#[test]
fn every_alternative_fits_and_is_the_last_that_does() {
    let model = outlined("d3-ultra-nvfp4");
    let mut seen = [false; 3];
    for (gpu, demand, free_bytes) in [
        (within(SHARE_BYTES, &plain()), demand(&model, SHARE_CONTEXT), 78 * GIB),
        (within(18 * GIB, &twin()), demand(&model, 131_072), 78 * GIB),
        (within(15_000_000_000, &plain()), demand(&model, 131_072), 16 * GIB),
        (plain().at(Precision::Exact), demand(&model, 131_072), 17 * GIB),
        (plain(), Demand::of_pass(&model, 262_144), 17 * GIB),
    ] {
        let fits = |gpu: &Gpu, max_pass_rows| gpu.fits(Demand { max_pass_rows, ..demand }, Some(free_bytes)).unwrap();
        let refusal = classify(gpu.fitting_plan(demand, Some(free_bytes)).unwrap_err());
        for &alternative in refusal.alternatives() {
            match alternative {
                Alternative::Budget { least_bytes, .. } => {
                    assert!(fits(&within(least_bytes, &gpu), demand.max_pass_rows), "{alternative:?}");
                    assert!(!fits(&within(least_bytes - MIB, &gpu), demand.max_pass_rows), "{alternative:?}");
                    seen[0] = true;
                }
                Alternative::Smaller { requantize, is_exact, max_context } => {
                    let gpu = Gpu { requantize, ..gpu.at(if is_exact { Precision::Exact } else { gpu.precision }) };
                    let rows = max_context.map_or(demand.max_pass_rows, |tokens| tokens * demand.prompts_a_pass);
                    assert!(fits(&gpu, rows), "{alternative:?}");
                    assert!(max_context.is_none() || !fits(&gpu, rows + demand.prompts_a_pass), "{alternative:?}");
                    seen[1] |= requantize.is_some();
                    seen[2] |= max_context.is_some();
                }
            }
        }
    }
    assert_eq!(seen, [true; 3]);
}

#[test]
fn a_refusal_names_what_is_available_and_on_unified_memory_the_hosts_reserve() {
    let hopeless = plan(&within(8 * GIB, &plain()), 32_768, 9 * GIB).unwrap_err();
    assert!(
        hopeless.to_string().contains("9216 MiB is available.") && hopeless.alternatives().is_empty(),
        "{hopeless}"
    );

    let unified = plan(&Gpu::new(&spark(), &Options::default()).unwrap(), 32_768, 9 * GIB).unwrap_err().to_string();
    assert!(unified.contains("9216 MiB is available beside the 6 GiB that is kept back for the host"), "{unified}");
}

#[test]
fn a_spark_has_short_panels_but_for_a_mixture_of_experts() {
    let gpu = Gpu::new(&spark(), &Options::default()).unwrap();
    let panel_rows = |name| gpu.fitting_plan(demand(&outlined(name), 32_768), Some(110 * GIB)).unwrap().panel_rows;
    assert_eq!([panel_rows("d3-ultra-nvfp4"), panel_rows("tern-35b-a3b")], [1280, 4608]);
}
