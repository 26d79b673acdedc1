//! Rows that are not tokens, and their three-part positions.

use crate::random::{QWEN, Random, hybrid};
use crate::{bits, load};
use hunch_core::formats::Precision;
use hunch_core::image::{Image, ImageKey, PlacedImage, Position};
use hunch_core::model::Model;
use hunch_core::pack::Reuse;
use hunch_core::pass::{Mask, Pass};
use hunch_core::tensor::Tensor;
use std::sync::Arc;

const PLACEHOLDER: u32 = 0;
const KEY: ImageKey = ImageKey([0; 32]);

/// An image whose patches are the embeddings of these tokens.
pub fn image_of(model: &Model, tokens: &[u32], height: usize, offset: usize) -> PlacedImage {
    let mut values = vec![0.0; tokens.len() * QWEN.hidden];
    for (row, &token) in values.chunks_mut(QWEN.hidden).zip(tokens) {
        model.embedding.decode_row(token as usize, row);
    }
    let values = Some(Tensor::of_f32("an image", QWEN.hidden, &values));
    PlacedImage { offset, image: Arc::new(Image { key: KEY, height, width: tokens.len() / height, values }) }
}

/// A state and one question, with placeholders under the images.
fn pass(mut state: Vec<u32>, images: Vec<PlacedImage>) -> Pass {
    for placed in &images {
        state[placed.offsets()].fill(PLACEHOLDER);
    }
    let mut pass = Pass::default();
    let state = pass.push_with_images(&state, images, None, Mask::Bidirectional);
    let question = pass.push(&[3, 1, 4], Some(state), Mask::Bidirectional);
    pass.read_last(question);
    pass
}

#[test]
fn text_after_an_image_goes_on_from_its_longer_side() {
    let model = hybrid("a");
    let images = vec![image_of(&model, &[1; 6], 2, 1), image_of(&model, &[1; 2], 2, 8)];
    let pass = pass(vec![1; 10], images);
    let [state, question] = pass.segments() else { panic!("the pass has two segments") };
    let wanted =
        [[0, 0, 0], [1, 1, 1], [1, 1, 2], [1, 1, 3], [1, 2, 1], [1, 2, 2], [1, 2, 3], [4, 4, 4], [5, 5, 5], [5, 6, 5]];
    assert_eq!(Vec::from_iter((0..10).map(|offset| state.position_at(offset))), wanted.map(Position));
    assert_eq!((question.position_at(0), question.rows_before), (Position([7; 3]), 10));
    assert_eq!([0, 1, 2, 3, 31].map(|pair| Position([7, 8, 9]).of_pair(pair)), [7, 8, 9, 7, 8]);
}

#[test]
fn patches_give_the_bits_of_the_tokens_that_they_copy_unless_their_positions_differ() {
    let model = hybrid("dada");
    let mut cpu = load(&model, Precision::Exact, 1, 64);
    let state = Random(1).tokens(80);
    let mut logits = |images| bits(cpu.run(pass(state.clone(), images)).unwrap());

    let text = logits(Vec::new());
    let single_patches = (60..72).map(|offset| image_of(&model, &state[offset..=offset], 1, offset));
    assert_eq!(logits(single_patches.collect()), text);

    // Both take four positions, so only the rows' and columns' parts tell them apart.
    let wide = logits(vec![image_of(&model, &state[60..72], 3, 60)]);
    let tall = logits(vec![image_of(&model, &state[60..72], 4, 60)]);
    assert!(wide != tall && wide != text);
}

#[test]
fn a_pass_with_an_image_has_the_same_bits_merged_and_in_any_panels() {
    let model = hybrid("dada");
    let state = Random(2).tokens(150);
    let with_image = pass(state.clone(), vec![image_of(&model, &state[50..140], 9, 50)]);
    let alone = bits(load(&model, Precision::Exact, 1, 512).run(with_image.clone()).unwrap());

    let mut merged = pass(Random(3).tokens(21), Vec::new());
    merged.append(&with_image, &Reuse::default());
    assert!(bits(load(&model, Precision::Exact, 2, 64).run(merged).unwrap()).ends_with(&alone));
}

#[test]
fn an_image_of_another_hidden_size_or_with_no_rows_yet_is_refused() {
    for (values, found) in [(Some(Tensor::of_f32("an image", 3, &[0.0; 6])), "[2, 3]"), (None, "[0, 0]")] {
        let image = Arc::new(Image { key: KEY, height: 1, width: 2, values });
        let pass = pass(vec![1; 4], vec![PlacedImage { offset: 1, image }]);
        let error = load(&hybrid("a"), Precision::Exact, 1, 64).run(pass).unwrap_err();
        assert_eq!(error.to_string(), format!("an image has {found} values, but its rows take [2, 80]"));
    }
}
