//! The vision tower against the CPU's, operation by operation, and then its rows in a pass of the language model.

use super::bench::{Bench, SMALL_ROWS};
use super::cases::{self, SMALL};
use super::error;
use super::report::Report;
use super::script::Script;
use crate::gpu::card::Gpu;
use anyhow::Result;
use hunch_checkpoint::random::Random;
use hunch_checkpoint::random::tower::random_tower;
use hunch_core::image::{Image, ImageKey, PlacedImage};
use hunch_core::pass::{Mask, Pass};
use hunch_core::tensor::Tensor;
use hunch_core::tower::{DynTower, Operation, Picture, ROW_SIDE, TowerBackend, TowerForward, TowerGeometry};
use hunch_cpu::CpuTower;
use hunch_cuda::CudaTower;
use std::sync::Arc;

/// The language model that reads the rows. Its attention layers show a wrong position.
const LANGUAGE_MODEL: cases::Case = cases::Case { layers: &[hunch_checkpoint::LayerKind::Attention; 2], ..SMALL[1] };

/// A tower of one block, and two pictures.
#[derive(Clone, Copy)]
pub struct Case {
    geometry: TowerGeometry,
    /// The width and the height of each picture. The second is small enough for a pass of the language model.
    pictures: [[usize; 2]; 2],
}

impl Case {
    /// Two heads of that width. The first picture's patches take several tiles, and fill none evenly.
    pub const fn small(head_width: usize) -> Self {
        let output = LANGUAGE_MODEL.geometry.hidden;
        let geometry = TowerGeometry { width: 2 * head_width, heads: 2, intermediate: 272, output, table_side: 48 };
        Self { geometry, pictures: [[352, 224], [96, 160]] }
    }

    /// The widths of the 27B's tower, and a photo.
    pub const LARGE: Self = Self {
        geometry: TowerGeometry { width: 1152, heads: 16, intermediate: 4304, ..Self::small(72).geometry },
        pictures: [[992, 608], [224, 288]],
    };

    pub fn check(self, gpu: &Gpu, report: &mut Report) -> Result<()> {
        let TowerGeometry { width, heads, .. } = self.geometry;
        let model = LANGUAGE_MODEL.model()?;
        let name = format!("a vision tower {width} wide, with heads of {}", width / heads);
        let mut bench = Bench::named(&gpu.narrowed_to(&model), &name, &model, [SMALL_ROWS; 2], report)?;

        let tower = random_tower(self.geometry, 1, 1)?;
        let pictures = self.pictures.map(noise);
        let patches = pictures.iter().map(|picture| picture.patches()).sum();
        let mut on_gpu = bench.gpu.backend.load_tower(&tower, patches)?;
        let mut on_cpu = bench.cpu.backend.load_tower(&tower, patches);
        let merged = compare(&mut on_gpu, &mut on_cpu, &pictures, bench.report)?;
        let in_turns = take_turns(&mut on_gpu, &pictures)?;
        bench.report.check(in_turns == merged, "same bits merged, and alone in two passes that take turns".into());

        bench.compare(&Script::Pass(pass(&pictures[1], &merged[1]))).map(drop)
    }
}

fn noise([width, height]: [usize; 2]) -> Arc<Picture> {
    let mut random = Random::new(width as u64);
    Arc::new(Picture { width, height, rgb: (0..3 * width * height).map(|_| random.below(256) as u8).collect() })
}

/// The CPU repeats each operation from the GPU's own inputs. Returns the GPU's rows.
fn compare(
    gpu: &mut TowerForward<CudaTower>,
    cpu: &mut TowerForward<CpuTower>,
    pictures: &[Arc<Picture>],
    report: &mut Report,
) -> Result<Vec<Tensor>> {
    let geometry = cpu.tower.geometry;
    let patches = pictures.iter().map(|picture| picture.patches()).sum();
    let mut records = Vec::new();
    let rows = gpu.run_watched(pictures, &mut |gpu, work, operation| {
        let (buffer, shape) = operation.output(&geometry, patches);
        gpu.inspect(work, buffer, shape).map(|values| records.push(values))
    })?;

    let mut records = records.into_iter();
    let wanted_rows = cpu.run_watched(pictures, &mut |cpu, work, operation| {
        let got = records.next().expect("both back ends run the same operations");
        let (buffer, shape @ [_, width]) = operation.output(&geometry, patches);
        let wanted = cpu.inspect(work, buffer, shape)?;
        let judged_together = if operation == Operation::Attend { geometry.head_width() } else { 1 };
        let error = error::worst_mean([&got, &wanted], width, judged_together);
        let limit = error::tower_tolerance(operation);
        let name = match operation {
            Operation::Project(projection) => format!("{projection:?}"),
            other => format!("{other:?}"),
        };
        report.check(error <= limit, format!("{name:<15} error {error:.1e}, limit {limit:.1e}"));
        work.overwrite(buffer, width, got);
        Ok(())
    })?;
    let values = |rows: &[Tensor]| Vec::from_iter(rows.iter().flat_map(Tensor::decoded));
    report.same_bits("in the rows that come back as in the merger's", &values(&rows), &values(&wanted_rows));
    Ok(rows)
}

/// Runs a pass of each picture, a step of one and then a step of the other.
fn take_turns(tower: &mut dyn DynTower, pictures: &[Arc<Picture>; 2]) -> Result<Vec<Tensor>> {
    let mut passes = [tower.start(&pictures[..1])?, tower.start(&pictures[1..])?];
    let mut rows = Vec::new();
    while rows.is_empty() {
        for paused in &mut passes {
            rows.extend(tower.resume(paused)?.into_iter().flatten());
        }
    }
    Ok(rows)
}

/// A state with the image inside it, and two questions, of which one has it too.
fn pass(picture: &Picture, rows: &Tensor) -> Pass {
    let image = Arc::new(Image {
        key: ImageKey([0; 32]),
        height: picture.height / ROW_SIDE,
        width: picture.width / ROW_SIDE,
        values: Some(rows.clone()),
    });
    let tokens = Vec::from_iter(1..image.rows() as u32 + 12);
    let placed = |offset| vec![PlacedImage { offset, image: image.clone() }];
    let mut pass = Pass::default();
    let state = pass.push_with_images(&tokens, placed(5), None, Mask::Bidirectional);
    for images in [Vec::new(), placed(2)] {
        let question = pass.push_with_images(&tokens, images, Some(state), Mask::Causal);
        pass.read_last(question);
    }
    pass
}
