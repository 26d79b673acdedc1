//! Decodes a row of weights from the map as a precision sees it.

use hunch_core::formats::{
    Format, NVFP4_BLOCK, Precision, from_bf16, from_e2m1, from_e4m3, widen_nvfp4, widening_divisor,
};
use hunch_core::tensor::Tensor;
use std::array::from_fn;
use std::sync::{LazyLock, OnceLock};

/// An NVFP4 weight before its tensor's scale, by scale byte and then by code.
type Nvfp4Table = [[f32; 16]; 256];

static E4M3: LazyLock<[f32; 256]> = LazyLock::new(|| from_fn(|code| from_e4m3(code as u8)));
static NVFP4: LazyLock<Nvfp4Table> = LazyLock::new(|| tabulate(|code, scale| from_e2m1(code) * from_e4m3(scale)));

fn tabulate(value: impl Fn(u8, u8) -> f32) -> Nvfp4Table {
    from_fn(|scale| from_fn(|code| value(code as u8, scale as u8)))
}

fn widened(divisor: f32) -> &'static Nvfp4Table {
    // The divisors are sixteen consecutive powers of two.
    static TABLES: [OnceLock<Box<Nvfp4Table>>; 16] = [const { OnceLock::new() }; 16];
    let build = || Box::new(tabulate(|code, scale| from_e4m3(widen_nvfp4(code, scale, divisor)) * divisor));
    TABLES[(divisor.to_bits() >> 23) as usize % 16].get_or_init(build)
}

/// [`Tensor::decode_row`] through tables, with NVFP4 widened under `w4a8`. It fills `out` from the input `first` on,
/// which is a multiple of [`NVFP4_BLOCK`].
pub fn decode_row(tensor: &Tensor, row: usize, first: usize, precision: Precision, out: &mut [f32]) {
    let values = &tensor.row_values(row)[first * tensor.row_bytes() / tensor.columns..];
    let scales = tensor.row_block_scales(row);
    match tensor.format {
        Format::F32 => out.iter_mut().zip(values.as_chunks().0).for_each(|(out, v)| *out = f32::from_le_bytes(*v)),
        Format::Bf16 => {
            out.iter_mut().zip(values.as_chunks().0).for_each(|(out, v)| *out = from_bf16(u16::from_le_bytes(*v)));
        }
        Format::Fp8 => {
            let table = &*E4M3;
            out.iter_mut().zip(values).for_each(|(out, &code)| *out = table[usize::from(code)] * tensor.scale);
        }
        Format::Nvfp4 => {
            let table = if precision == Precision::W4a8 { widened(widening_divisor(scales)) } else { &NVFP4 };
            let blocks = values.as_chunks::<{ NVFP4_BLOCK / 2 }>().0.iter().zip(&scales[first / NVFP4_BLOCK..]);
            for (out, (pairs, &scale)) in out.as_chunks_mut::<NVFP4_BLOCK>().0.iter_mut().zip(blocks) {
                let value = |code: u8| table[usize::from(scale)][usize::from(code)] * tensor.scale;
                for (out, pair) in out.as_chunks_mut().0.iter_mut().zip(pairs) {
                    *out = [value(pair & 15), value(pair >> 4)];
                }
            }
        }
    }
}
