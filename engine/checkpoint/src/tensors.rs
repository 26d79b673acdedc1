//! A checkpoint's tensors by name, each checked against the shape that its reader expects.

use crate::{files, shard};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::formats::{Format, NVFP4_BLOCK};
use hunch_core::tensor::{Bytes, Tensor};
use safetensors::Dtype;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::{ffi::OsStr, path::Path};

const INDEX: &str = "model.safetensors.index.json";
const LONE_FILE: &str = "model.safetensors";
/// The largest E4M3 code that is neither NaN nor negative.
const LARGEST_BLOCK_SCALE: u8 = 0x7E;

/// A tensor as it lies in its file.
pub struct Stored {
    pub file: Arc<str>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
}

pub struct Tensors {
    /// The file that lists them.
    listing: String,
    stored: BTreeMap<String, Stored>,
    read: Mutex<BTreeSet<String>>,
}

impl Tensors {
    /// `listing` is what an error blames for a missing tensor.
    pub fn new(listing: &str, stored: impl IntoIterator<Item = (String, Stored)>) -> Self {
        Self { listing: listing.into(), stored: stored.into_iter().collect(), read: Mutex::default() }
    }

    /// The tensors that the folder's index lists or, without an index, those of its one file.
    pub fn open(dir: &Path) -> Result<Self> {
        if !dir.join(INDEX).exists() {
            ensure!(
                dir.join(LONE_FILE).exists(),
                "there is neither {INDEX} nor {LONE_FILE}. Only safetensors weights are supported"
            );
            return Self::open_file(dir, LONE_FILE);
        }
        let index = files::read_object(&dir.join(INDEX))?;
        let listed: BTreeMap<String, String> = files::required(&index, "weight_map").context(INDEX)?;
        let mut shards = BTreeMap::new();
        for file in listed.values().collect::<BTreeSet<_>>() {
            let is_plain = Path::new(file).file_name() == Some(OsStr::new(file));
            ensure!(is_plain, "{INDEX} names \"{file}\", which is not a file of the model's own folder");
            shards.insert(file, BTreeMap::from_iter(shard::open(&dir.join(file))?));
        }
        let find = |(name, file): (&String, &String)| {
            let found = shards.get_mut(file).and_then(|shard| shard.remove_entry(name));
            found.with_context(|| format!("{INDEX} puts {name} in {file}, which does not hold it"))
        };
        Ok(Self::new(INDEX, listed.iter().map(find).collect::<Result<Vec<_>>>()?))
    }

    pub(crate) fn open_file(dir: &Path, file: &str) -> Result<Self> {
        Ok(Self::new(file, shard::open(&dir.join(file))?))
    }

    pub fn into_stored(self) -> BTreeMap<String, Stored> {
        self.stored
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    /// The tensors that nothing has asked for.
    pub(crate) fn unread(&self) -> Vec<&str> {
        let read = self.read.lock().expect("no reader panics");
        self.stored.keys().filter(|name| !read.contains(*name)).map(String::as_str).collect()
    }

    fn get(&self, name: &str) -> Result<&Stored> {
        self.read.lock().expect("no reader panics").insert(name.into());
        self.stored.get(name).with_context(|| format!("{} has no tensor {name}", self.listing))
    }

    fn bytes(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Bytes> {
        let Stored { file, dtype: found, shape: found_shape, bytes } = self.get(name)?;
        ensure!(*found == dtype, "{name} in {file} is {found}, but only {dtype} is supported there");
        ensure!(found_shape == shape, "{name} in {file} has the shape {found_shape:?}, but the config needs {shape:?}");
        let expected = shape.iter().product::<usize>() * dtype.bitsize() / 8;
        ensure!(bytes.len() == expected, "{name} in {file} has {} bytes, but its shape needs {expected}", bytes.len());
        Ok(bytes.clone())
    }

    /// A BF16 or F32 tensor, left in its file. Its first dimension gives the rows.
    pub(crate) fn unquantized(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let Stored { file, dtype, .. } = self.get(name)?;
        let format = match dtype {
            Dtype::BF16 => Format::Bf16,
            Dtype::F32 => Format::F32,
            _ => bail!("{name} in {file} is {dtype}, but only BF16 and F32 are supported there"),
        };
        let values = self.bytes(name, *dtype, shape)?;
        let block_scales = Vec::new().into();
        let rows = shape.iter().take(1).product();
        let columns = shape.iter().skip(1).product();
        Ok(Tensor { name: name.into(), rows, columns, format, values, block_scales, scale: 1.0 })
    }

    /// A small BF16 or F32 tensor, decoded.
    pub(crate) fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.unquantized(name, shape)?;
        let mut values = vec![0.0; tensor.rows * tensor.columns];
        Tensor { rows: 1, columns: values.len(), ..tensor }.decode_row(0, &mut values);
        let file = &self.get(name)?.file;
        ensure!(values.iter().all(|value| value.is_finite()), "{name} in {file} holds a value that is not finite");
        Ok(values)
    }

    /// The weight of a linear module, in the format that its stored name and type say.
    pub(crate) fn projection(&self, module: &str, rows: usize, columns: usize) -> Result<Tensor> {
        let name = format!("{module}.weight");
        let packed = format!("{module}.weight_packed");
        if self.contains(&packed) {
            // compressed-tensors stores what the values are divided by, where ModelOpt stores what multiplies them.
            let tensor = self.nvfp4(module, packed, [rows, columns])?;
            let divisor = self.scale(&format!("{name}_global_scale"))?;
            ensure!(divisor.recip().is_finite(), "{name}_global_scale is {divisor:?}, which cannot be divided by");
            return Ok(Tensor { scale: divisor.recip(), ..tensor });
        }
        let Stored { file, dtype, .. } = self.get(&name)?;
        match dtype {
            Dtype::BF16 | Dtype::F32 => self.unquantized(&name, &[rows, columns]),
            Dtype::F8_E4M3 => {
                let values = self.bytes(&name, *dtype, &[rows, columns])?;
                let block_scales = Vec::new().into();
                let scale = self.scale(&format!("{name}_scale"))?;
                Ok(Tensor { name, rows, columns, format: Format::Fp8, values, block_scales, scale })
            }
            Dtype::U8 => {
                let tensor = self.nvfp4(module, name, [rows, columns])?;
                Ok(Tensor { scale: self.scale(&format!("{module}.weight_scale_2"))?, ..tensor })
            }
            _ => bail!("{name} in {file} is {dtype}, but only BF16, F32, FP8 (E4M3) and NVFP4 weights are supported"),
        }
    }

    /// The codes in the tensor `name` and their block scales, without the scale of the whole.
    fn nvfp4(&self, module: &str, name: String, [rows, columns]: [usize; 2]) -> Result<Tensor> {
        let file = &self.get(&name)?.file;
        ensure!(
            columns.is_multiple_of(NVFP4_BLOCK),
            "{name} in {file} is NVFP4, but its {columns} columns are no multiple of {NVFP4_BLOCK}"
        );
        let values = self.bytes(&name, Dtype::U8, &[rows, columns / 2])?;
        let block_scales = self.block_scales(&format!("{module}.weight_scale"), &[rows, columns / NVFP4_BLOCK])?;
        Ok(Tensor { name, rows, columns, format: Format::Nvfp4, values, block_scales, scale: 1.0 })
    }

    fn scale(&self, name: &str) -> Result<f32> {
        let Stored { file, shape, .. } = self.get(name)?;
        ensure!(
            matches!(shape[..], [] | [1]),
            "{name} in {file} has the shape {shape:?}, but only one scale for the whole tensor is supported"
        );
        let scale = f32::from_le_bytes(self.bytes(name, Dtype::F32, shape)?[..].try_into()?);
        ensure!(
            scale.is_finite() && scale >= 0.0,
            "{name} in {file} is {scale}: a scale must be finite and not negative"
        );
        Ok(scale)
    }

    /// Zero is a valid scale: converters store it for a block that is too small.
    fn block_scales(&self, name: &str, shape: &[usize]) -> Result<Bytes> {
        let scales = self.bytes(name, Dtype::F8_E4M3, shape)?;
        let largest = scales.iter().copied().fold(0, u8::max);
        let file = &self.get(name)?.file;
        ensure!(
            largest <= LARGEST_BLOCK_SCALE,
            "{name} in {file} holds the byte {largest:#04x}: a scale must be finite and not negative"
        );
        Ok(scales)
    }
}
