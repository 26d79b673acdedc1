//! New weights copied over those that are in use.

use crate::common::server::Served;
use crate::common::{assert_has, hunch, succeeds, tiny_model, wait_until};
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const SHARD: &str = "model-00001-of-00001.safetensors";

struct Serving {
    served: Served,
    model: TempDir,
    /// The same model with other weights, and the server's log.
    other: TempDir,
    first_answers: Value,
}

fn request(state: &str, questions: usize) -> Value {
    let question = |number| (format!("q{number}"), json!({"type": "noul", "instructions": "Is it?"}));
    json!({"state": state, "questions": serde_json::Map::from_iter((0..questions).map(question))})
}

impl Serving {
    fn new() -> Serving {
        let model = tiny_model("d3-lite");
        let other = tempfile::tempdir().unwrap();
        succeeds(hunch().args(["synth", "--tiny", "--like", "d3-lite", "--seed", "1", "--out"]).arg(other.path()));
        let mut serve = hunch();
        serve.args(["serve", "--port", "0", "--model"]).arg(model.path());
        let mut served = Served::listening(serve.stderr(File::create(other.path().join("log")).unwrap()));
        served.wait_until_ready();
        let first_answers = served.ask(&request("It is.", 1)).json["answers"].take();
        Serving { served, model, other, first_answers }
    }

    fn old(&self) -> PathBuf {
        self.model.path().join(SHARD)
    }

    fn new_weights(&self) -> PathBuf {
        self.other.path().join(SHARD)
    }

    #[track_caller]
    fn assert_stops(mut self, cause: &str) {
        assert_eq!(self.served.exit_code(), Some(1));
        assert_has(&fs::read_to_string(self.other.path().join("log")).unwrap(), &[cause, "Start again once"]);
    }

    /// Makes `change` while a long request runs, and returns that request's status: 000 if it got no response.
    fn during_a_pass(&self, change: impl FnOnce()) -> String {
        let body = self.other.path().join("request.json");
        fs::write(&body, request(&"It was a calm day. ".repeat(100), 40).to_string()).unwrap();
        let passes = || {
            let metrics = succeeds(&mut self.curl("/metrics"));
            metrics.lines().find(|line| line.starts_with("hunch_passes_total")).unwrap().to_owned()
        };
        let before = passes();
        let mut curl = self.curl("/v1/systemone");
        curl.args(["-o", "/dev/null", "-w", "%{http_code}", "-d"]).arg(format!("@{}", body.display()));
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| curl.output().unwrap().stdout);
            wait_until(|| passes() != before);
            change();
            String::from_utf8(asking.join().unwrap()).unwrap()
        })
    }

    fn curl(&self, route: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", &format!("{}{route}", self.served.url)]);
        curl
    }
}

fn write_in_place(from: &Path, to: &Path) -> File {
    let mut file = File::options().write(true).open(to).unwrap();
    file.write_all(&fs::read(from).unwrap()).unwrap();
    file
}

#[test]
fn a_copy_over_idle_weights_stops_the_server_at_the_next_request() {
    let changes: [fn(&Path, &Path); 3] = [
        |from, to| assert!(fs::copy(from, to).is_ok()),
        |_, to| drop(File::create(to).unwrap()),
        // As `cp -p` does between folders whose files all have one date.
        |from, to| {
            let modified = to.metadata().unwrap().modified().unwrap();
            write_in_place(from, to).set_modified(modified).unwrap();
        },
    ];
    for change in changes {
        let serving = Serving::new();
        change(&serving.new_weights(), &serving.old());
        let reply = serving.served.ask(&request("It is.", 1));
        assert!(reply.status == 500 && reply.json["answers"].is_null(), "{}", reply.text);
        serving.assert_stops(&format!("{SHARD} was written to while in use"));
    }
}

#[test]
fn a_pass_that_is_under_way_gives_no_answer() {
    let serving = Serving::new();
    assert_eq!(serving.during_a_pass(|| drop(write_in_place(&serving.new_weights(), &serving.old()))), "500");
    serving.assert_stops("was written to while in use");

    // It reads past the file's end, unless the cut falls between two passes.
    let serving = Serving::new();
    assert_ne!(serving.during_a_pass(|| drop(File::create(serving.old()).unwrap())), "200");
    serving.assert_stops("while in use");
}

#[test]
fn what_leaves_the_mapped_bytes_alone_leaves_the_server_running() {
    let serving = Serving::new();
    let changes: [fn(&Serving) -> std::io::Result<()>; 5] = [
        |serving| fs::set_permissions(serving.old(), Permissions::from_mode(0o400)),
        |serving| fs::hard_link(serving.old(), serving.other.path().join("link")),
        |serving| fs::write(serving.model.path().join("config.json"), "{}"),
        |serving| fs::rename(serving.new_weights(), serving.old()),
        |serving| fs::remove_dir_all(serving.model.path()),
    ];
    for change in changes {
        change(&serving).unwrap();
        assert_eq!(serving.served.ask(&request("It is.", 1)).json["answers"], serving.first_answers);
    }
}

#[test]
fn a_conversion_whose_source_changes_leaves_no_checkpoint() {
    let model = tiny_model("d3-lite");
    let out = tempfile::tempdir().unwrap();
    // With room for the line that names the source, and not for the warning that comes before anything is written.
    let (mut log, mut nearly_full) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is open, and this request takes no pointer.
    let capacity = unsafe { libc::fcntl(log.as_raw_fd(), libc::F_GETPIPE_SZ) };
    nearly_full.write_all(&vec![b' '; capacity as usize - 40]).unwrap();
    let mut convert = hunch();
    convert.args(["convert", "--recipe", "nvfp4", "--model"]).arg(model.path()).arg("--out").arg(out.path());
    let mut running = convert.stderr(nearly_full).spawn().unwrap();
    drop(convert);

    // Only the weights are still held once the source is verified and open.
    let is_held = |name: &str| {
        let handles = fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().flatten();
        handles.flat_map(|handle| fs::read_link(handle.path())).any(|path| path.ends_with(name))
    };
    wait_until(|| is_held(SHARD) && !is_held("config.json"));
    write_in_place(&model.path().join(SHARD), &model.path().join(SHARD));
    let mut said = String::new();
    log.read_to_string(&mut said).unwrap();
    assert_eq!(running.wait().unwrap().code(), Some(1));
    assert_has(said.trim(), &["writing ", "was written to while in use"]);
    assert!(!out.path().join("config.json").exists());
}
