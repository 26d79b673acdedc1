//! Attention's keys in INT8, as a GPU holds those far into a long segment, and the queries that meet them.
//!
//! A head is given a Hadamard rotation, which keeps its dot products and spreads an outlier over all its values. It is
//! then rounded to steps of which its largest value has 127.

/// The values of a head.
pub const HEAD: usize = 256;
const LARGEST_CODE: f32 = 127.0;

/// The rotation, which is its own inverse.
pub fn rotate(head: &mut [f32; HEAD]) {
    for apart in (0..HEAD.ilog2()).map(|stage| 1 << stage) {
        for run in head.chunks_mut(2 * apart) {
            let (firsts, seconds) = run.split_at_mut(apart);
            for (first, second) in firsts.iter_mut().zip(seconds) {
                (*first, *second) = (*first + *second, *first - *second);
            }
        }
    }
    for value in head {
        *value /= HEAD.isqrt() as f32;
    }
}

/// What one code of a rotated head is worth.
pub fn step(rotated: &[f32; HEAD]) -> f32 {
    rotated.iter().fold(1e-30, |largest, value| value.abs().max(largest)) / LARGEST_CODE
}

/// Replaces a head with what its codes stand for.
pub fn round(head: &mut [f32; HEAD]) {
    rotate(head);
    let step = step(head);
    for value in head.iter_mut() {
        *value = libm::rintf(*value / step) * step;
    }
    rotate(head);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dot(a: &[f32; HEAD], b: &[f32; HEAD]) -> f32 {
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    }

    #[test]
    fn the_rotation_keeps_products_and_undoes_itself() {
        let query = core::array::from_fn(|at| (at % 7) as f32 - 3.0);
        let key = core::array::from_fn(|at| (at % 5) as f32);
        let mut rotated = [query, key];
        rotated.iter_mut().for_each(rotate);
        assert_ne!(rotated[0], query);
        assert_eq!(dot(&rotated[0], &rotated[1]), dot(&query, &key));
        rotate(&mut rotated[0]);
        assert_eq!(rotated[0], query);
    }

    #[test]
    fn an_outlier_leaves_the_other_values_their_bits() {
        let head = core::array::from_fn(|at| if at == 77 { 100.0 } else { (at as f32 * at as f32).sin() });
        let mut rounded = head;
        round(&mut rounded);
        let errors = core::array::from_fn(|at| rounded[at] - head[at]);
        let rms = (dot(&errors, &errors) / HEAD as f32).sqrt();
        // With no rotation the step would be 100 / 127, and the error 0.23.
        assert!(rms > 0.01 && rms < 0.025, "{rms}");
    }
}
