//! The models hunch knows by name, each pinned to a revision and to the SHA-256 of every file that is read.
//!
//! The hashes of d3-ultra-NVFP4 are those published with SparkScore (Enntity/sparkscore). The other d3 models'
//! revisions and hashes are those that vllm-project/semantic-router pins.

use hunch_core::family::Temperatures;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The repository's own name, in lower case.
    pub name: &'static str,
    pub repository: &'static str,
    pub revision: &'static str,
    pub description: &'static str,
    /// The size of the tensors, for people to read. A download takes exact sizes from the hub.
    pub weight_bytes: u64,
    /// Not a decision model: it shows the plumbing at work, and its answers are no better than chance.
    pub is_demo: bool,
    /// The fit behind the model's published Brier score.
    pub temperatures: Option<Temperatures>,
    /// The files, as `sha256sum` lists them.
    pub sums: &'static str,
}

/// A BF16 model of the d3 ladder.
macro_rules! ladder {
    ($name:literal, $revision:literal, $parameters:literal, $description:literal) => {
        Entry {
            name: $name,
            repository: concat!("vllm-sr/", $name),
            revision: $revision,
            description: $description,
            weight_bytes: 2 * $parameters,
            is_demo: false,
            temperatures: None,
            sums: include_str!(concat!($name, ".sha256")),
        }
    };
}

const D3_ULTRA_NVFP4: Entry = Entry {
    name: "d3-ultra-nvfp4",
    repository: "Enntity/d3-ultra-NVFP4",
    revision: "90766bbda88697ac63106f06c38fe6f8f2c327b5",
    description: "27B, NVFP4 and FP8; reads the state once",
    weight_bytes: 22_899_663_712,
    is_demo: false,
    temperatures: Some(Temperatures { choice: 1.636, noul: 2.366, score: 1.588 }),
    sums: include_str!("d3-ultra-nvfp4.sha256"),
};

const D3_LITE: Entry =
    ladder!("d3-lite", "a8d25a91ef75552803f7009d25b7bd435991abd9", 853_247_040, "0.8B, BF16; a pass a question");

pub const DEMO: Entry = Entry {
    name: "smollm2-135m-instruct",
    repository: "HuggingFaceTB/SmolLM2-135M-Instruct",
    revision: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    description: "a demo of the plumbing, CPU only; it answers at chance",
    weight_bytes: 269_060_552,
    is_demo: true,
    temperatures: None,
    sums: include_str!("smollm2-135m-instruct.sha256"),
};

pub static ENTRIES: [Entry; 10] = [
    D3_ULTRA_NVFP4,
    ladder!("d3-ultra", "52ba9e7a00402f9560c7fba8c039608e7ddee7fb", 26_086_635_760, "27B, BF16; reads the state once"),
    ladder!("d3-turbo", "689b3af198baaf6f11110be38a9daa7188dfd8ad", 26_086_635_760, "27B, BF16; reads the state once"),
    ladder!("d3", "cbff3a3cb0b074b6585fe9f747b9f9f5557a0e75", 26_086_635_760, "27B, BF16; a pass a question"),
    ladder!("d3-flash", "521525effa79469d899a570726547dd7f00da3af", 8_393_739_504, "9B, BF16; a pass a question"),
    ladder!("d3-mini", "a475367de0d8133a3c1a2a0dc12303d89cfa2ab4", 4_539_918_336, "4B, BF16; a pass a question"),
    ladder!("d3-nano", "3aeb1c22a5632aac72353c36b3d0111c40e7dbf4", 2_213_763_904, "2B, BF16; a pass a question"),
    D3_LITE,
    ladder!("d3-edge", "18d61df78684675463af9ae732872478845c5a79", 594_582_720, "0.6B, BF16; a pass a question"),
    DEMO,
];

/// What a GPU needs for d3-ultra-NVFP4: 16.8 GB of projections, and room for the arena at the default context.
/// The embedding stays in the map, and the vision tower and the LM head are not loaded.
const D3_ULTRA_NVFP4_GPU_BYTES: u64 = 22_000_000_000;

/// The entry with this name or repository, in any case.
pub fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name.eq_ignore_ascii_case(name) || entry.repository.eq_ignore_ascii_case(name))
}

/// The model to serve when none is named.
pub fn default_for(gpu_capacity_bytes: Option<u64>) -> &'static Entry {
    if gpu_capacity_bytes.is_some_and(|bytes| bytes >= D3_ULTRA_NVFP4_GPU_BYTES) { &D3_ULTRA_NVFP4 } else { &D3_LITE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_the_large_model_only_where_the_gpu_holds_it() {
        let default = |gibibytes: u64| default_for(Some(gibibytes << 30)).name;
        assert_eq!([default(110), default(79), default(31), default(23)], ["d3-ultra-nvfp4"; 4]);
        assert_eq!([default(16), default(0), default_for(None).name], ["d3-lite"; 3]);
    }

    #[test]
    fn a_name_is_its_repository_in_lower_case() {
        for entry in &ENTRIES {
            assert_eq!(entry.repository.split_once('/').unwrap().1.to_lowercase(), entry.name);
            assert_eq!(find(&entry.repository.to_uppercase()), Some(entry));
            assert_eq!(entry.revision.len(), 40);
        }
    }
}
