//! The vision tower: its values against transformers', and its bits in any company.

use crate::random::hybrid;
use crate::reference::reference_data;
use crate::{bits, load};
use hunch_checkpoint::random::tower::random_tower;
use hunch_checkpoint::{Dtype, Stored, Tensors};
use hunch_core::formats::Precision;
use hunch_core::image::ImageKey;
use hunch_core::tensor::Tensor;
use hunch_core::tower::queue::{Granted, TowerQueue, Wanted};
use hunch_core::tower::{DynTower, Operation, Picture, Projection, Tower, TowerBackend, TowerForward, TowerGeometry};
use hunch_cpu::CpuTower;
use serde_json::{Value, json};
use std::sync::Arc;

const GEOMETRY: TowerGeometry = TowerGeometry { width: 144, heads: 2, intermediate: 40, output: 8, table_side: 48 };
/// transformers' own FP32 is within 6e-5 of its FP64, and exchanging the two GELUs moves the rows by 2e-3.
const TOLERANCE: f64 = 3e-4;

fn pattern(width: usize, height: usize) -> Arc<Picture> {
    let value = |at: usize| {
        let x = at / 3 % width;
        let y = at / 3 / width;
        (3 * x * x + 5 * y * y + 7 * x * y + 11 * x + 13 * y + 85 * (at % 3)) as u8
    };
    Arc::new(Picture { width, height, rgb: (0..3 * width * height).map(value).collect() })
}

fn on_cpu(tower: &Tower, threads: usize) -> TowerForward<CpuTower> {
    load(&hybrid("a"), Precision::Exact, threads, 64).backend.load_tower(tower, 1000)
}

fn values(rows: &[Tensor]) -> Vec<f32> {
    rows.iter().flat_map(Tensor::decoded).collect()
}

/// The tower of the reference data, whose weights follow from a formula.
fn golden_tower(names: &[Value]) -> Tower {
    let planned = hunch_checkpoint::random::tower::tensors(GEOMETRY, 2, "", 0);
    let tensor = |(number, name): (usize, &Value)| {
        let name = name.as_str().unwrap();
        let shape = planned.iter().find(|tensor| tensor.name == name).unwrap().shape.clone();
        let value = |n: usize| {
            let drawn = (((7 * n * n + 31 * n + 57 * number + 11) % 1009) as f32 - 504.0) / 1024.0;
            match name {
                "patch_embed.proj.weight" => drawn / 8.0,
                _ if name.ends_with("bias") || name == "pos_embed.weight" => drawn,
                _ if name.contains("norm") => drawn + 1.0,
                _ => drawn / 2.0,
            }
        };
        let bytes: Vec<u8> = (0..shape.iter().product()).flat_map(|n| value(n).to_le_bytes()).collect();
        (format!("visual.{name}"), Stored { file: "memory".into(), dtype: Dtype::F32, shape, bytes: bytes.into() })
    };
    let tensors = Tensors::new("the golden tower", names.iter().enumerate().map(tensor));
    let config = json!({"vision_config": hunch_checkpoint::tower::config(GEOMETRY, 2)});
    hunch_checkpoint::tower::read(&config, &tensors, GEOMETRY.output).unwrap().unwrap()
}

/// Holds the leading values of each row to those of `wanted`.
fn assert_rows(found: &[f32], width: usize, wanted: &Value) {
    let wanted: Vec<Vec<f64>> = serde_json::from_value(wanted.clone()).unwrap();
    assert_eq!(found.len(), wanted.len() * width);
    for (row, (found, wanted)) in found.chunks(width).zip(&wanted).enumerate() {
        let is_near = found.iter().zip(wanted).all(|(found, wanted)| (f64::from(*found) - wanted).abs() < TOLERANCE);
        assert!(is_near, "row {row} starts {:?}, not {wanted:?}", &found[..wanted.len()]);
    }
}

#[test]
fn two_pictures_give_the_rows_of_transformers() {
    let Some(path) = reference_data("images/tower.json") else { return };
    let golden: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut forward = on_cpu(&golden_tower(golden["tensors"].as_array().unwrap()), 1);
    let mut residuals = Vec::new();
    let rows = forward.run_watched(&[pattern(96, 64), pattern(32, 160)], &mut |backend, work, operation| {
        let (buffer, shape) = operation.output(&GEOMETRY, 44);
        let output = backend.inspect(work, buffer, shape)?;
        if matches!(operation, Operation::Project(Projection::Patches | Projection::Down)) {
            residuals.push(output);
        }
        Ok(())
    });
    assert_rows(&residuals[0], GEOMETRY.width, &golden["after_position_first4"]);
    assert_rows(&residuals[2], GEOMETRY.width, &golden["after_blocks_first4"]);
    assert_rows(&values(&rows.unwrap()), GEOMETRY.output, &golden["output"]);
}

#[test]
fn a_picture_has_the_same_bits_alone_merged_and_paused() {
    let tower = random_tower(GEOMETRY, 2, 1).unwrap();
    let pictures = [pattern(96, 32), pattern(416, 352), pattern(32, 64)];
    let mut forward = on_cpu(&tower, 1);
    let alone: Vec<_> = pictures.chunks(1).flat_map(|picture| forward.run(picture).unwrap()).collect();

    let mut forward = on_cpu(&tower, 2);
    let mut paused = forward.start(&pictures).unwrap();
    let merged = loop {
        forward.run(&pictures[..1]).unwrap();
        if let Some(rows) = forward.resume(&mut paused).unwrap() {
            break rows;
        }
    };
    assert_eq!(bits(values(&merged)), bits(values(&alone)));
}

#[test]
fn a_pass_of_too_many_patches_or_of_a_ragged_picture_is_refused() {
    let mut forward = on_cpu(&random_tower(GEOMETRY, 1, 1).unwrap(), 1);
    let mut error = |picture| forward.run(&[picture]).unwrap_err().to_string();
    assert_eq!(error(pattern(512, 512)), "a pass of the tower holds 1 to 1000 patches, not 1024");
    assert_eq!(error(pattern(48, 32)), "the tower cannot read Picture(48 x 32) of 4608 bytes");
}

fn wanted(key: u8, width: usize, height: usize) -> Wanted {
    Wanted { key: ImageKey([key; 32]), picture: pattern(width, height) }
}

/// A tower so narrow that thousands of patches take no time, and whose passes hold 3,000.
fn narrow() -> TowerForward<CpuTower> {
    let tower = random_tower(TowerGeometry { width: 4, heads: 1, ..GEOMETRY }, 3, 1).unwrap();
    load(&hybrid("a"), Precision::Exact, 1, 64).backend.load_tower(&tower, 3000)
}

/// Steps a queue until it is idle, and returns the wishes in the order they ended.
fn drain(queue: &mut TowerQueue, tower: &mut dyn DynTower) -> Vec<Granted> {
    let mut ended = Vec::new();
    while !queue.is_idle() {
        ended.extend(queue.step(tower).unwrap());
    }
    ended
}

#[test]
fn waiting_wishes_share_a_pass_and_a_picture_is_encoded_once() {
    let mut tower = narrow();
    let mut queue = TowerQueue::default();
    queue.submit(0, vec![wanted(1, 64, 32), wanted(2, 32, 96)]);
    queue.submit(1, vec![wanted(2, 32, 96)]);
    queue.submit(2, vec![wanted(3, 64, 64)]);
    let ended = drain(&mut queue, &mut tower);
    assert_eq!((ended.len(), queue.passes(), queue.pictures()), (3, 1, 3));
    let image = &ended[1].1.as_ref().unwrap()[0];
    assert_eq!((image.height, image.width), (3, 1));
    assert_eq!(image.values, tower.run(&[pattern(32, 96)]).unwrap().pop());
}

#[test]
fn a_large_picture_pauses_for_a_small_one_and_is_not_starved() {
    let mut tower = narrow();
    let mut queue = TowerQueue::default();
    queue.submit(0, vec![wanted(0, 832, 832)]);
    assert!(queue.step(&mut tower).unwrap().is_empty());
    let mut order = Vec::new();
    for id in 1..10 {
        queue.submit(id.into(), vec![wanted(id, 32, 32)]);
        while !order.contains(&id.into()) {
            order.extend(queue.step(&mut tower).unwrap().into_iter().map(|(id, _)| id));
        }
    }
    assert!(order[0] == 1 && order.contains(&0), "{order:?}");
}

#[test]
fn an_abandoned_wish_stops_its_pass_and_a_failed_pass_ends_only_its_own() {
    let mut tower = narrow();
    let mut queue = TowerQueue::default();
    queue.submit(0, vec![wanted(0, 32, 32)]);
    queue.step(&mut tower).unwrap();
    queue.abandon(0);
    queue.submit(1, vec![wanted(1, 1024, 1024)]);
    queue.submit(2, vec![wanted(2, 32, 32)]);
    let mut ended = drain(&mut queue, &mut tower);
    ended.sort_by_key(|(id, _)| *id);
    assert_eq!(Vec::from_iter(ended.iter().map(|(id, images)| (*id, images.is_ok()))), [(1, false), (2, true)]);
}
