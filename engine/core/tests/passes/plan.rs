use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::{CHUNK_ROWS, Panel, Plan};
use proptest::prelude::*;

/// Any forest of segments, some of them read, in any order.
fn any_pass() -> impl Strategy<Value = Pass> {
    let rows = prop_oneof![1..5usize, 60..70usize, 1..700usize];
    let segments = prop::collection::vec((rows, any::<Option<prop::sample::Index>>()), 1..12);
    (segments, prop::collection::vec(any::<prop::sample::Index>(), 0..150)).prop_map(|(segments, reads)| {
        let mut pass = Pass::default();
        for (index, (rows, parent)) in segments.iter().enumerate() {
            let parent = parent.filter(|_| index > 0).map(|parent| parent.index(index));
            pass.push(&vec![index as u32; *rows], parent, Mask::Causal);
        }
        reads.iter().for_each(|read| pass.read_last(read.index(segments.len())));
        pass
    })
}

/// The rows of the pass that panels work on, after checking that the panels cover the residual from `first_row`.
fn rows_of(pass: &Pass, panels: &[Panel], first_row: usize) -> Vec<usize> {
    let mut rows = Vec::new();
    for panel in panels {
        assert_eq!(panel.rows.start, first_row + rows.len());
        for span in &panel.spans {
            let segment = &pass.segments()[span.segment];
            assert!(span.rows > 0 && span.offset + span.rows <= segment.rows.len());
            assert_eq!(panel.rows.start + span.panel_row, first_row + rows.len());
            rows.extend(segment.rows.clone().skip(span.offset).take(span.rows));
        }
        assert!(!panel.rows.is_empty() && panel.rows.end == first_row + rows.len());
    }
    rows
}

#[test]
fn siblings_continue_from_their_parent_and_not_from_each_other() {
    let mut pass = Pass::default();
    let state = pass.push(&[1, 2, 3], None, Mask::Bidirectional);
    let first = pass.push(&[4, 5], Some(state), Mask::Causal);
    let second = pass.push(&[6], Some(state), Mask::Causal);
    let grandchild = pass.push(&[7, 8], Some(first), Mask::Causal);
    pass.push(&[9], None, Mask::Causal);
    pass.read_last(grandchild);
    pass.read_last(second);
    assert_eq!(pass.tokens(), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(pass.segments().iter().map(|segment| segment.position).collect::<Vec<_>>(), [0, 3, 3, 5, 0]);
    assert_eq!(pass.lineage(grandchild).iter().map(|s| s.rows.clone()).collect::<Vec<_>>(), [0..3, 3..5, 6..8]);
    assert_eq!(pass.reads(), [7, 5]);
}

#[test]
fn panels_are_even_and_whole_waves_of_256_rows_where_their_size_allows() {
    let cut = |rows: usize, panel_rows| {
        let mut pass = Pass::default();
        pass.push(&vec![0; rows], None, Mask::Causal);
        Plan::new(pass, panel_rows).panels.iter().map(|panel| panel.rows.len()).collect::<Vec<_>>()
    };
    assert_eq!(cut(1030, 960), [576, 454]);
    assert_eq!(cut(4128, 1280), [1280, 1024, 1024, 800]);
    assert!(cut(32768, 1280).iter().all(|rows| rows % 256 == 0));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_fewest_panels_cover_every_row_once_and_cut_only_between_chunks(
        pass in any_pass(),
        panel_rows in CHUNK_ROWS..1500,
    ) {
        let plan = Plan::new(pass.clone(), panel_rows);
        let rows = pass.tokens().len();
        prop_assert_eq!(rows_of(&pass, &plan.panels, 0), (0..rows).collect::<Vec<_>>());
        prop_assert_eq!(rows_of(&pass, &plan.read_panels, rows), pass.reads());
        prop_assert_eq!(plan.residual_rows(), rows + pass.reads().len());

        for (index, panel) in plan.panels.iter().chain(&plan.read_panels).enumerate() {
            prop_assert!(panel.index == index && panel.rows.len() <= panel_rows);
        }
        let chunks_of = |panel: &Panel| panel.spans.iter().map(|span| span.rows.div_ceil(CHUNK_ROWS)).sum::<usize>();
        prop_assert!(plan.panels.iter().all(|panel| chunks_of(panel) * CHUNK_ROWS <= panel_rows));
        prop_assert!(plan.panels.iter().flat_map(|panel| &panel.spans).all(|span| span.offset % CHUNK_ROWS == 0));
        let chunks: usize = pass.segments().iter().map(|segment| segment.rows.len().div_ceil(CHUNK_ROWS)).sum();
        prop_assert_eq!(plan.panels.len(), chunks.div_ceil(panel_rows / CHUNK_ROWS));
    }
}
