//! The catalogue's contents.
//!
//! The hashes of d3-ultra-NVFP4 are those published with SparkScore (Enntity/sparkscore). The other d3 models'
//! revisions and hashes are those that vllm-project/semantic-router pins. Tern's are from its makers' release manifest
//! (Matthew-agi/Tern), and Clef's are those on which several independent ports agree. Those of pplx-decider v1.3 and of
//! the larger Clef are the ones that lygin/vllm-jev pins.

use super::{Accuracy, Entry, Files};
use hunch_core::family::Temperatures;

const SPARKSCORE_W4A8: &str = "JevBench's public items, by SparkScore (Enntity/sparkscore) under W4A8";
const SPARKSCORE_BF16: &str = "JevBench's public items, by SparkScore (Enntity/sparkscore) on d3's own runtime";
const D3_CARDS: &str = "Decision Index 0.3.2, text, quoted from the makers' model cards; perhaps for another revision";
const INTERN_README: &str = "JevBench's public items, by the makers (InternLM/Intern-Decision)";
const H2O_CARD: &str = "JevBench's public items, by the makers, for v1.4.1 read two-way";
const OPERATOR: &str = "JevBench's public items, by an operator (esh-pfi-infrastructure)";
const TERN_README: &str = "Decision Index 0.3, public suite, by the makers (Matthew-agi/Tern)";
const BOARD: &str = "Decision Index 0.4.1, full, quoted from its board of 2026-11-17";
const PUBLIC_CARDS: &str = "Decision Index 0.3, public suite, quoted from the makers' model cards";

const fn published(figure: &'static str, source: &'static str) -> Option<Accuracy> {
    Some(Accuracy { figure, source })
}

/// A BF16 model of the d3 ladder.
macro_rules! ladder {
    ($name:literal, $revision:literal, $parameters:literal, $description:literal, $accuracy:expr) => {
        Entry {
            name: $name,
            repository: concat!("vllm-sr/", $name),
            revision: $revision,
            description: $description,
            weight_bytes: 2 * $parameters,
            is_demo: false,
            temperatures: None,
            accuracy: $accuracy,
            files: Files::Hashed(include_str!(concat!($name, ".sha256"))),
        }
    };
}

/// The index lists the vision tower's two files, so a whole folder has them.
macro_rules! intern_files {
    ($($shard:literal),+) => {
        Files::Named(&[
            "config.json",
            "inference.py",
            $(concat!("model-language-", $shard, "-save_rank0.safetensors"),)+
            "model-projector-0001-save_rank0.safetensors",
            "model-vision-0001-save_rank0.safetensors",
            "model.safetensors.index.json",
            "tokenizer.json",
            "tokenizer_config.json",
        ])
    };
}

/// The files of a pplx-decider with these shards.
macro_rules! decider_files {
    ($($shard:literal),+ of $shards:literal) => {
        Files::Named(&[
            "config.json",
            "decision_config.json",
            "joint_config.json",
            $(concat!("model-000", $shard, "-of-000", $shards, ".safetensors"),)+
            "model.safetensors.index.json",
            "readout.safetensors",
            "tokenizer.json",
            "tokenizer_config.json",
        ])
    };
}

pub const D3_ULTRA_NVFP4: Entry = Entry {
    name: "d3-ultra-nvfp4",
    repository: "Enntity/d3-ultra-NVFP4",
    revision: "90766bbda88697ac63106f06c38fe6f8f2c327b5",
    description: "27B, NVFP4 and FP8; reads the state once",
    weight_bytes: 22_899_663_712,
    is_demo: false,
    temperatures: Some(Temperatures { choice: 1.636, noul: 2.366, score: 1.588 }),
    accuracy: published("213/231", SPARKSCORE_W4A8),
    files: Files::Hashed(include_str!("d3-ultra-nvfp4.sha256")),
};

pub const D3_LITE: Entry = ladder!(
    "d3-lite",
    "a8d25a91ef75552803f7009d25b7bd435991abd9",
    853_247_040,
    "0.8B, BF16; a pass a question",
    published("32.3", D3_CARDS)
);

const INTERN_4B: Entry = Entry {
    name: "intern-decision-4b",
    repository: "internlm/Intern-Decision-4B",
    revision: "0e5e6aa7d6d750e2b1504ba11a8136cb58aeb3cd",
    description: "4B, BF16; reads the state once",
    weight_bytes: 9_078_538_752,
    is_demo: false,
    temperatures: None,
    accuracy: published("201/231", INTERN_README),
    files: intern_files!("0001", "0002"),
};

const H2O: Entry = Entry {
    name: "h2o-lightning-4b",
    repository: "h2oai/h2o-lightning-4b",
    revision: "839c5c9523764f0b68c2785944f5541ee66a92b8",
    description: "4B, BF16, v1.4.2; a pass a question",
    weight_bytes: 9_319_737_856,
    is_demo: false,
    temperatures: None,
    accuracy: published("206/231", H2O_CARD),
    files: Files::Named(&[
        "config.json",
        "model.safetensors",
        "selector_v2.py",
        "serve_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]),
};

const DECIDER: Entry = Entry {
    name: "pplx-decider-v1.3",
    repository: "perplexity-ai/pplx-decider-v1.3",
    revision: "9c2ebb27470d3dec2ad7ab727727e40d142c7213",
    description: "27B, BF16; a pass a question",
    weight_bytes: 2 * 26_086_635_760,
    is_demo: false,
    temperatures: None,
    accuracy: published("67.7", BOARD),
    files: Files::Hashed(include_str!("pplx-decider-v1.3.sha256")),
};

const DECIDER_FLASH: Entry = Entry {
    name: "pplx-decider-flash-v1.3",
    repository: "perplexity-ai/pplx-decider-flash-v1.3",
    revision: "d06fb3f2d97e0a52325a0d463c450cf0338f44fe",
    description: "4B, BF16; a pass a question",
    weight_bytes: 2 * 4_539_918_336,
    accuracy: published("55.1", BOARD),
    files: Files::Hashed(include_str!("pplx-decider-flash-v1.3.sha256")),
    ..DECIDER
};

/// Taken when the hub refuses the default on a machine with no GPU.
pub const STAND_IN: Entry = Entry {
    name: "smollm2-1.7b-instruct",
    repository: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    revision: "31b70e2e869a7173562077fd711b654946d38674",
    description: "a chat model that gets 42 of JevBench's 48 easy items and 31 of its 72 original ones",
    weight_bytes: 2 * 1_711_376_384,
    files: Files::Hashed(include_str!("smollm2-1.7b-instruct.sha256")),
    ..DEMO
};

const DEMO: Entry = Entry {
    name: "smollm2-135m-instruct",
    repository: "HuggingFaceTB/SmolLM2-135M-Instruct",
    revision: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    description: "a demo of the plumbing, CPU only; it answers at chance",
    weight_bytes: 269_060_552,
    is_demo: true,
    temperatures: None,
    accuracy: None,
    files: Files::Hashed(include_str!("smollm2-135m-instruct.sha256")),
};

/// Every catalogued model. Of a repository's releases, the newest comes first.
pub static ENTRIES: [Entry; 24] = [
    D3_ULTRA_NVFP4,
    ladder!(
        "d3-ultra",
        "52ba9e7a00402f9560c7fba8c039608e7ddee7fb",
        26_086_635_760,
        "27B, BF16; reads the state once",
        published("211/231", SPARKSCORE_BF16)
    ),
    ladder!(
        "d3-turbo",
        "689b3af198baaf6f11110be38a9daa7188dfd8ad",
        26_086_635_760,
        "27B, BF16; reads the state once",
        None
    ),
    ladder!(
        "d3",
        "cbff3a3cb0b074b6585fe9f747b9f9f5557a0e75",
        26_086_635_760,
        "27B, BF16; a pass a question",
        published("66.3", D3_CARDS)
    ),
    ladder!(
        "d3-flash",
        "521525effa79469d899a570726547dd7f00da3af",
        8_393_739_504,
        "9B, BF16; a pass a question",
        published("55.8", D3_CARDS)
    ),
    ladder!(
        "d3-mini",
        "a475367de0d8133a3c1a2a0dc12303d89cfa2ab4",
        4_539_918_336,
        "4B, BF16; a pass a question",
        published("52.6", D3_CARDS)
    ),
    ladder!(
        "d3-nano",
        "3aeb1c22a5632aac72353c36b3d0111c40e7dbf4",
        2_213_763_904,
        "2B, BF16; a pass a question",
        published("38.9", D3_CARDS)
    ),
    D3_LITE,
    ladder!(
        "d3-edge",
        "18d61df78684675463af9ae732872478845c5a79",
        594_582_720,
        "0.6B, BF16; a pass a question",
        published("20.2", D3_CARDS)
    ),
    INTERN_4B,
    Entry {
        name: "intern-decision-2b",
        repository: "internlm/Intern-Decision-2B",
        revision: "8797836c65fc91a2435b1fb6850b5f0aabd75cc3",
        description: "2B, BF16; reads the state once",
        weight_bytes: 2 * 2_213_241_664,
        accuracy: published("180/231", INTERN_README),
        files: intern_files!("0001"),
        ..INTERN_4B
    },
    Entry {
        name: "intern-decision-0.8b",
        repository: "internlm/Intern-Decision-0.8B",
        revision: "85a0cc5a99d67ea8d56dfe98115689212867171d",
        description: "0.8B, BF16; reads the state once",
        weight_bytes: 2 * 852_985_920,
        accuracy: published("163/231", INTERN_README),
        files: intern_files!("0001"),
        ..INTERN_4B
    },
    H2O,
    Entry {
        name: "h2o-lightning-4b-v1.2.1",
        revision: "542e9eff5ce7e5d69eb457fbe54abb535992ab20",
        description: "4B, BF16, v1.2.1; reads the state once",
        accuracy: published("205/231", OPERATOR),
        files: Files::Named(&[
            "config.json",
            "model.safetensors",
            "serve_config.json",
            "tokenizer.json",
            "tokenizer_config.json",
        ]),
        ..H2O
    },
    Entry {
        name: "clef",
        repository: "Cloudflare/clef",
        revision: "2f3de3dd85f379784083b0814d997ab627200f0c",
        description: "27B, BF16; one pass a request",
        weight_bytes: 2 * (27_356_728_560 + 128_056_324),
        is_demo: false,
        temperatures: None,
        accuracy: published("54.9", BOARD),
        files: Files::Hashed(include_str!("clef.sha256")),
    },
    Entry {
        name: "clef-flash",
        repository: "Cloudflare/clef-flash",
        revision: "17f0b0ad64efb65d273590632833508766b2aae6",
        description: "9B, BF16; one pass a request",
        weight_bytes: 2 * (9_409_813_744 + 121_762_820),
        is_demo: false,
        temperatures: None,
        accuracy: published("191/231", OPERATOR),
        files: Files::Hashed(include_str!("clef-flash.sha256")),
    },
    Entry {
        name: "tern-35b-a3b",
        repository: "matthewagi/Tern-35B-A3B",
        revision: "05db86f1d322fd1eec865f769a04e6ddeabb8187",
        description: "35B with 3B active, BF16; one pass a request",
        weight_bytes: 2 * 34_660_610_688 + 4 * 109_175_812,
        is_demo: false,
        temperatures: None,
        accuracy: published("59.0", TERN_README),
        files: Files::Hashed(include_str!("tern-35b-a3b.sha256")),
    },
    DECIDER,
    DECIDER_FLASH,
    Entry {
        name: "pplx-decider-v1.2",
        repository: "perplexity-ai/pplx-decider-v1.2",
        revision: "cce0f3f80033e9d89d80831d5281fd72124aacce",
        description: "27B, BF16; one pass a request",
        accuracy: published("68.0", BOARD),
        files: decider_files!("01", "02", "03", "04", "05", "06", "07", "08", "09", "10", "11" of "11"),
        ..DECIDER
    },
    Entry {
        name: "pplx-decider-flash-v1.2",
        repository: "perplexity-ai/pplx-decider-flash-v1.2",
        revision: "9ff7cf9838e59df461c276b7699d56b244d2af58",
        description: "4B, BF16; one pass a request",
        accuracy: published("58.9", PUBLIC_CARDS),
        files: decider_files!("01", "02" of "02"),
        ..DECIDER_FLASH
    },
    Entry {
        name: "d3-ultra-nvfp4-vllm-sr",
        repository: "vllm-sr/d3-ultra-NVFP4",
        revision: "53353641644960cb9d37bcb92a5729cfcbd72caa",
        description: "27B, all NVFP4, by d3's makers; reads the state once",
        weight_bytes: 17_205_874_720,
        is_demo: false,
        // Those of `d3-ultra-nvfp4` were fitted on other weights.
        temperatures: None,
        accuracy: published("70.7", PUBLIC_CARDS),
        files: Files::Named(&[
            "config.json",
            "decision_config.json",
            "model.safetensors",
            "readout.safetensors",
            "tokenizer.json",
            "tokenizer_config.json",
        ]),
    },
    STAND_IN,
    DEMO,
];
