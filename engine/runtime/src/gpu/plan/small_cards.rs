//! Plans for the 27B on a 16 GiB Ampere or Ada card, as docs/reference/memory.md gives them. No such card has run one.

use super::*;
use crate::error::classify;
use crate::gpu::examples::h100;
use crate::options::Options;
use hunch_checkpoint::random::outline;
use hunch_core::family::{Family, Limits};
use hunch_core::model::Model;
use hunch_cuda::{Card, Suite};

/// Of such a card's 16,384 MiB, the driver keeps some. Owners' logs show CUDA 15.57 GiB on an RTX 4060 Ti, and 15.59 GiB
/// on an RTX A4000.
const CUDA_TOTAL_BYTES: u64 = 15_872 * MIB;
/// It leaves 512 MiB to a desktop.
const BUDGET_BYTES: u64 = 15 << 30;

/// The name, the capability, the SMs and the L2 in MiB. More SMs take a larger context.
const CARDS: [(&str, (usize, usize), usize, usize); 3] =
    [("RTX 4060 Ti", (8, 9), 34, 32), ("RTX A4000", (8, 6), 48, 4), ("RTX 4080 SUPER", (8, 9), 80, 64)];

fn cards(requantize: Option<Requantize>) -> [Gpu; 3] {
    let options = Options { requantize, memory_budget_bytes: Some(BUDGET_BYTES), ..Options::default() };
    CARDS.map(|(name, capability, multiprocessors, l2_mib)| {
        let card = Card { name: name.into(), capability, multiprocessors, l2_bytes: l2_mib << 20, ..h100() };
        Gpu::new(&card, &options).unwrap()
    })
}

/// The plan of a start on a card that is idle but for this process's context.
fn plan(gpu: &Gpu, (model, family): &(Model, Family), max_context: usize) -> Result<MemoryPlan, Error> {
    let demand = Demand::new(model, Limits::new(family, Some(max_context)).unwrap());
    let free_bytes = CUDA_TOTAL_BYTES - gpu.plan(demand, None).unwrap().context_bytes;
    gpu.fitting_plan(demand, Some(free_bytes)).map_err(classify)
}

#[test]
fn requantized_it_has_full_panels_at_the_default_context_and_shorter_ones_up_to_53248_tokens() {
    let outline = outline("d3-ultra-nvfp4").unwrap();
    for gpu in cards(Some(Nvfp4)) {
        assert_eq!((gpu.suite(), gpu.precision), (Suite::Portable, Precision::Exact));
        let default = plan(&gpu, &outline, 32_768).unwrap();
        assert_eq!([default.weight_bytes, default.arena_bytes], [13_140 * MIB, 1650 * MIB]);
        assert_eq!(default.panel_rows, default.wanted_panel_rows);
        assert!(default.total_bytes() <= BUDGET_BYTES && default.pack_bytes < 128 * MIB, "{default:?}");

        let longest = plan(&gpu, &outline, 53_248).unwrap();
        assert!(longest.total_bytes() <= BUDGET_BYTES && longest.panel_rows < default.panel_rows, "{longest:?}");
    }
}

#[test]
fn as_published_it_is_refused_and_requantizing_is_the_one_remedy() {
    let [.., gpu] = cards(None);
    let refusal = plan(&gpu, &outline("d3-ultra-nvfp4").unwrap(), 32_768).unwrap_err();
    let requantized = Alternative::Smaller { requantize: Some(Nvfp4), is_exact: false, max_context: None };
    assert_eq!(refusal.alternatives(), [requantized]);
}
