//! A model hub with one small repository, and a user with an empty home who fetches from it.

use crate::common::http::{Request, Server, respond};
use hunch_checkpoint::sha256;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const REPOSITORY: &str = "acme/Judge";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_BYTES: usize = 1_000_000;
pub const FILES: [&str; 3] = ["config.json", WEIGHTS, "tokenizer.json"];

const CONFIG: &str = r#"{"model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
"num_attention_heads": 1, "vocab_size": 9, "max_position_embeddings": 99, "rms_norm_eps": 1e-5, "rope_theta": 1e4}"#;

pub fn content(name: &str) -> Vec<u8> {
    if name == "config.json" {
        return CONFIG.into();
    }
    if name != WEIGHTS {
        return format!("{{\"file\": \"{name}\"}}\n").into();
    }
    let header =
        format!("{:992}", json!({"w": {"dtype": "U8", "shape": [999_000], "data_offsets": [0, 999_000]}}).to_string());
    // No short period, so that bytes in the wrong place show.
    let data = (0..999_000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8);
    992u64.to_le_bytes().into_iter().chain(header.bytes()).chain(data).collect()
}

/// The hub's name for a file's content: SHA-256 for a large one, Git's object name for the others.
pub fn etag(name: &str) -> String {
    let content = content(name);
    match name {
        WEIGHTS => sha256::of_bytes(&content),
        _ => sha256::hex(&Sha1::digest([format!("blob {}\0", content.len()).as_bytes(), &content].concat())),
    }
}

pub fn listing() -> Value {
    let item = |name: &str| match name {
        WEIGHTS => json!({"type": "file", "path": name, "oid": "f".repeat(40), "size": WEIGHTS_BYTES,
                          "lfs": {"oid": etag(name), "size": WEIGHTS_BYTES, "pointerSize": 132}}),
        _ => json!({"type": "file", "path": name, "oid": etag(name), "size": content(name).len()}),
    };
    FILES.into_iter().chain(["README.md", "modeling.py"]).map(item).collect()
}

pub fn offset(request: &Request) -> usize {
    request.header("range").map_or(0, |range| range["bytes=".len()..].trim_end_matches('-').parse().unwrap())
}

/// The hub on a good day.
pub fn answer(request: &Request, stream: &TcpStream) {
    let file = request.path.split_once(&format!("/{REPOSITORY}/resolve/{COMMIT}/")).map(|(_, name)| content(name));
    match (request.path.strip_prefix(&format!("/api/models/{REPOSITORY}/")), file, offset(request)) {
        (Some("revision/main"), ..) => respond(stream, 200, "", json!({"sha": COMMIT}).to_string().as_bytes()),
        (Some(route), ..) if route == format!("tree/{COMMIT}") => {
            respond(stream, 200, "", listing().to_string().as_bytes())
        }
        (_, Some(file), 0) => respond(stream, 200, "", &file),
        (_, Some(file), from) => {
            let range = format!("Content-Range: bytes {from}-{}/{}\r\n", file.len() - 1, file.len());
            respond(stream, 206, &range, &file[from..]);
        }
        _ => respond(stream, 404, "X-Error-Message: Repository not found\r\n", b""),
    }
}

pub struct User {
    pub hub: Server,
    home: tempfile::TempDir,
}

impl User {
    pub fn new(hub: impl Fn(&Request, &TcpStream) + Send + Sync + 'static) -> User {
        User { hub: Server::new(hub), home: tempfile::tempdir().unwrap() }
    }

    /// With a hub that is sound, but for its answers about paths that contain `part`.
    pub fn with_fault(part: &'static str, fault: impl Fn(&Request, &TcpStream) + Send + Sync + 'static) -> User {
        User::new(
            move |request, stream| {
                if request.path.contains(part) { fault(request, stream) } else { answer(request, stream) }
            },
        )
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn as_user(&self, command: Command) -> Command {
        let mut command = crate::common::isolated(command);
        command.env_remove("HF_HUB_OFFLINE").env_remove("XDG_CACHE_HOME").env_remove("HUGGINGFACE_HUB_CACHE");
        command.env("HOME", self.home()).env("HF_ENDPOINT", self.hub.url()).current_dir(self.home());
        command
    }

    pub fn hunch(&self, args: &[&str]) -> Command {
        let mut command = self.as_user(Command::new(env!("CARGO_BIN_EXE_hunch")));
        command.args(args);
        command
    }

    pub fn fetch(&self) -> Command {
        self.hunch(&["fetch", "--model", REPOSITORY])
    }

    pub fn verify(&self) -> Command {
        self.hunch(&["verify", "--model", REPOSITORY])
    }

    pub fn model_dir(&self) -> PathBuf {
        self.home().join(".cache/hunch/models/acme--Judge").join(COMMIT)
    }

    pub fn partial(&self) -> PathBuf {
        self.model_dir().join(".partial").join(WEIGHTS)
    }

    pub fn partial_bytes(&self) -> u64 {
        self.partial().metadata().map_or(0, |found| found.len())
    }

    /// Where each request for the weights began.
    pub fn offsets(&self) -> Vec<usize> {
        self.hub.asked(WEIGHTS).iter().map(offset).collect()
    }
}

/// By name.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files_of(dir: &Path) -> Files {
    let file = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    fs::read_dir(dir).unwrap().flatten().map(file).collect()
}

pub fn listing_of(files: &Files) -> String {
    let item =
        |(name, bytes): (&String, &Vec<u8>)| json!({"path": name, "oid": sha256::of_bytes(bytes), "size": bytes.len()});
    files.iter().map(item).collect::<Value>().to_string()
}

/// With a hub on which every repository has these files, at `commit`, which is `main`.
pub fn user_of_files(commit: &'static str, files: Files) -> User {
    let listing = listing_of(&files);
    User::new(move |request, stream| match request.path.split_once(&format!("/resolve/{commit}/")) {
        Some((_, name)) => respond(stream, 200, "", &files[name]),
        None if request.path.ends_with(&format!("/tree/{commit}")) => respond(stream, 200, "", listing.as_bytes()),
        None if request.path.ends_with("/revision/main") => {
            respond(stream, 200, "", json!({"sha": commit}).to_string().as_bytes());
        }
        None => respond(stream, 404, "", b""),
    })
}

#[track_caller]
pub fn assert_whole(dir: &Path) {
    for name in FILES {
        assert!(fs::read(dir.join(name)).unwrap() == content(name), "{name} differs");
    }
    assert!(!dir.join(".partial").exists());
}

/// The repository's files in a folder.
pub fn write_model(dir: &Path) {
    for name in FILES {
        crate::common::write(&dir.join(name), content(name));
    }
}
