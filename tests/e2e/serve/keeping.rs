//! Where registered documents are kept, and what a bad file among them does.

use super::knowledge::{MODEL, RULES, ask, call, put, serve};
use crate::common::server::Served;
use crate::common::{hunch, tiny_model};
use serde_json::{Value, json};
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

/// A port that was free a moment ago.
fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

/// A server whose user has this home and no `XDG_STATE_HOME`.
fn serve_at(home: &Path, port: &str, flags: &[&str]) -> Served {
    let mut command = hunch();
    command.env("HOME", home).env_remove("XDG_STATE_HOME").stderr(Stdio::null());
    let mut served =
        Served::listening(command.args(["serve", "--port", port, "--model"]).arg(MODEL.path()).args(flags));
    served.wait_until_ready();
    served
}

fn names(listed: &Value) -> Vec<&str> {
    listed.as_array().unwrap().iter().map(|each| each["name"].as_str().unwrap()).collect()
}

#[test]
fn documents_outlast_the_server_by_default_in_private_and_apart_for_each_port() {
    let home = tempfile::tempdir().unwrap();
    let port = free_port();
    let first = serve_at(home.path(), &port, &[]);
    assert_eq!(put(&first, "pumps", RULES).status, 200);
    assert_eq!(put(&first, "long", &"7".repeat(700)).status, 200);
    let wanted = ask(&first, "knowledge", RULES).text;
    assert_eq!(serve_at(home.path(), &free_port(), &[]).get("/v1/knowledge").json, json!({"knowledge": []}));
    drop(first);

    let folder = home.path().join(".local/state/hunch/knowledge").join(&port);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&folder), mode(&folder.join("pumps.txt"))], [0o700, 0o600]);

    // One document no longer fits. It is kept, and stops nothing.
    let second = serve_at(home.path(), &port, &["--max-context", "600"]);
    assert_eq!(ask(&second, "knowledge_name", "pumps").text, wanted);
    let listed = second.get("/v1/knowledge").json;
    assert_eq!([names(&listed["knowledge"]), names(&listed["x_unusable"])], [["pumps"], ["long"]]);
}

#[test]
fn none_and_port_0_keep_documents_in_memory_alone() {
    let home = tempfile::tempdir().unwrap();
    for (port, flags) in [("0", &[][..]), (&free_port(), &["--knowledge-dir", "none"])] {
        let served = serve_at(home.path(), port, flags);
        assert_eq!(put(&served, "pumps", RULES).status, 200);
        assert_eq!(ask(&served, "knowledge_name", "pumps").status, 200);
    }
    assert!(!home.path().join(".local").exists() && !Path::new("none").exists());
}

#[test]
fn where_nothing_can_be_written_a_put_is_refused_with_the_remedy() {
    // Not even root can make a folder inside a file.
    let file = tempfile::NamedTempFile::new().unwrap();
    for home in [file.path(), Path::new("relative")] {
        let served = serve_at(home, &free_port(), &[]);
        let refused = put(&served, "pumps", RULES);
        assert!(refused.status == 422 && refused.text.contains("--knowledge-dir none"), "{}", refused.text);
        assert!(!refused.text.contains(home.to_str().unwrap()));
        assert_eq!(served.get("/v1/knowledge").json, json!({"knowledge": []}));
        assert_eq!(ask(&served, "knowledge", RULES).status, 200);
    }
}

#[test]
fn bad_files_are_listed_apart_and_fail_only_the_requests_that_name_them() {
    let dir = tempfile::tempdir().unwrap();
    let served = serve(&["--max-context", "600", "--knowledge-dir", dir.path().to_str().unwrap()]);
    assert_eq!(put(&served, "pumps", RULES).status, 200);
    let long = "7".repeat(700);
    for (file, bytes) in [
        ("My rules.md", &b"a"[..]),
        ("blank.txt", b"\n"),
        ("latin.txt", b"Caf\xe9"),
        ("long.txt", long.as_bytes()),
        ("twin.md", b"a"),
        ("twin.txt", b"b"),
    ] {
        fs::write(dir.path().join(file), bytes).unwrap();
    }
    fs::create_dir(dir.path().join("folder.txt")).unwrap();
    let listed = served.get("/v1/knowledge").json;
    assert_eq!(names(&listed["knowledge"]), ["pumps"]);
    assert_eq!(names(&listed["x_unusable"]), ["My rules", "blank", "latin", "long", "twin"]);
    assert!(listed["x_unusable"][2]["error"].as_str().unwrap().contains("line 1 is not UTF-8"));
    assert_eq!(["pumps", "latin"].map(|name| ask(&served, "knowledge_name", name).status), [200, 500]);
    assert_eq!(call(&served.url, "DELETE", "/v1/knowledge/latin", &Value::Null).status, 200);
}

#[test]
fn a_folder_that_version_0_1_0_wrote_opens_whole() {
    let model = tiny_model("d3-lite");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/knowledge-0.1.0");
    let served = Served::start(model.path(), &["--knowledge-dir", folder.to_str().unwrap()]);
    let documents = [
        ("Gates_v1.2", "Gates swing.\r\n\r\n  Doors slide."),
        ("marked", "\u{feff}It begins with a mark."),
        ("pumps", RULES),
    ];
    assert_eq!(names(&served.get("/v1/knowledge").json["knowledge"]), documents.map(|(name, _)| name));
    for (name, text) in documents {
        assert_eq!(ask(&served, "knowledge_name", name).text, ask(&served, "knowledge", text).text);
    }
}
