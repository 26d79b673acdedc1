//! A download under everything that goes wrong with one.

use crate::common::http::{Server, respond, respond_partly};
use crate::common::hub::{self, COMMIT, REPOSITORY, User, WEIGHTS, WEIGHTS_BYTES, assert_whole, content};
use crate::common::{assert_has, fails, notes, succeeds, wait_until, write};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier};

fn send_start(stream: &TcpStream, bytes: usize) {
    respond_partly(stream, 200, "", WEIGHTS_BYTES, &content(WEIGHTS)[..bytes]);
}

/// The first request for the weights gets 300,000 bytes and then silence.
fn user_of_stalling_hub() -> User {
    User::with_fault(WEIGHTS, |request, mut stream| match request.earlier {
        0 => {
            send_start(stream, 300_000);
            stream.read_to_end(&mut Vec::new()).ok();
        }
        _ => hub::answer(request, stream),
    })
}

#[test]
fn a_fetch_takes_the_files_that_are_read_and_takes_them_once() {
    let user = User::new(hub::answer);
    assert_has(&notes(&mut user.fetch()), &["downloading acme/Judge (1.00 MB)", "downloaded "]);
    assert_eq!(succeeds(&mut user.fetch()).trim(), user.model_dir().to_str().unwrap());
    assert_whole(&user.model_dir());
    assert_eq!(user.hub.asked("/resolve/").len(), 3);
    assert_has(&notes(&mut user.verify()), &[&format!("judge at {COMMIT} matches the hub's list")]);
}

#[test]
fn a_killed_download_publishes_nothing_and_resumes() {
    let user = user_of_stalling_hub();
    let mut first = user.fetch().stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| user.partial_bytes() == 300_000);
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!user.model_dir().join(WEIGHTS).exists());
    fails(&mut user.verify());

    assert_has(&notes(&mut user.fetch()), &["resuming after 300"]);
    assert_whole(&user.model_dir());
    assert_eq!(user.offsets(), [0, 300_000]);
}

#[test]
fn a_silent_connection_is_given_up_and_resumed() {
    let user = user_of_stalling_hub();
    assert_has(&notes(user.fetch().env("HF_HUB_DOWNLOAD_TIMEOUT", "2")), &["broken off at byte 300,000 of 1,000,000"]);
    assert_whole(&user.model_dir());
    assert_eq!(user.offsets(), [0, 300_000]);
}

#[test]
fn broken_connections_and_a_busy_hub_are_tried_again() {
    let user = User::with_fault(WEIGHTS, |request, stream| match request.earlier {
        0 => send_start(stream, 1000),
        1 => respond(stream, 503, "", b""),
        2 => respond(stream, 429, "Retry-After: 0\r\n", b""),
        _ => hub::answer(request, stream),
    });
    assert_has(&notes(&mut user.fetch()), &["HTTP 503; trying again in 500ms", "HTTP 429; trying again in 0"]);
    assert_whole(&user.model_dir());
    assert_eq!(user.offsets(), [0, 1000, 1000, 1000]);
}

#[test]
fn a_hub_that_stays_down_stops_the_download() {
    let user = User::with_fault(WEIGHTS, |_, stream| respond(stream, 500, "Retry-After: 0\r\n", b""));
    assert_has(&fails(&mut user.fetch()), &["model.safetensors: gave up after 9 tries: the hub answered HTTP 500"]);
    assert!(!user.model_dir().join(WEIGHTS).exists());
}

#[test]
fn a_server_that_ignores_or_misreads_a_range_starts_the_file_again() {
    for (status, headers, offsets) in [
        (200, "", &[400_000][..]),
        (206, "Content-Range: bytes 0-999999/1000000\r\n", &[400_000, 0]),
        (416, "", &[400_000, 0]),
    ] {
        let user = User::with_fault(WEIGHTS, move |request, stream| match hub::offset(request) {
            0 => hub::answer(request, stream),
            _ => respond(stream, status, headers, &content(WEIGHTS)),
        });
        write(&user.partial(), &content(WEIGHTS)[..400_000]);
        assert_has(&notes(&mut user.fetch()), &["the server does not resume"]);
        assert_whole(&user.model_dir());
        assert_eq!(user.offsets(), offsets);
    }
}

#[test]
fn a_damaged_partial_file_is_downloaded_again() {
    for (held_bytes, offsets) in [(5000, &[5000, 0][..]), (WEIGHTS_BYTES + 1, &[0])] {
        let user = User::new(hub::answer);
        write(&user.partial(), vec![0; held_bytes]);
        assert_has(&notes(&mut user.fetch()), &["downloading it again"]);
        assert_whole(&user.model_dir());
        assert_eq!(user.offsets(), offsets);
    }
}

#[test]
fn wrong_bytes_are_never_published() {
    for (name, hash) in [(WEIGHTS, "SHA-256"), ("config.json", "Git hash")] {
        let user = User::with_fault(name, move |_, stream| respond(stream, 200, "", &vec![b'x'; content(name).len()]));
        assert_has(&fails(&mut user.fetch()), &[&format!("{name}: downloaded twice, and it is wrong: its {hash} is")]);
        assert!(!user.model_dir().join(name).exists());
    }
}

#[test]
fn a_model_that_cannot_fit_is_not_begun() {
    let user = User::with_fault("/tree/", |_, stream| {
        let mut listing = hub::listing();
        listing[1]["lfs"]["size"] = (1u64 << 60).into();
        respond(stream, 200, "", listing.to_string().as_bytes());
    });
    assert_has(&fails(&mut user.fetch()), &["it needs 1.15 EB more on the disk of", "free.", "--cache-dir"]);
    assert!(user.hub.asked("/resolve/").is_empty());
}

#[test]
fn a_disk_that_fills_up_stops_the_download_at_once() {
    let user = User::new(hub::answer);
    fs::create_dir_all(user.partial().parent().unwrap()).unwrap();
    // Every write to it fails as on a full disk.
    std::os::unix::fs::symlink("/dev/full", user.partial()).unwrap();
    assert_has(&fails(&mut user.fetch()), &["cannot write", WEIGHTS, "The disk is full. Free some space"]);
    assert_eq!(user.offsets(), [0]);
    assert!(!user.model_dir().join(WEIGHTS).exists());
}

#[test]
fn what_was_written_before_a_write_failed_is_kept() {
    let user = User::new(hub::answer);
    let mut limited = user.as_user(Command::new("bash"));
    limited.args(["-c", "trap '' XFSZ; ulimit -f 500; exec \"$@\"", "-", env!("CARGO_BIN_EXE_hunch")]);
    assert_has(&fails(limited.args(["fetch", "--model", REPOSITORY])), &["cannot write", WEIGHTS]);
    succeeds(&mut user.fetch());
    assert_whole(&user.model_dir());
    assert_eq!(user.offsets(), [0, 512_000]);
}

#[test]
fn of_two_starts_at_once_one_downloads_and_the_other_waits() {
    let gate = Arc::new(Barrier::new(2));
    let user = User::with_fault(WEIGHTS, {
        let gate = gate.clone();
        move |_, mut stream| {
            send_start(stream, 300_000);
            gate.wait();
            stream.write_all(&content(WEIGHTS)[300_000..]).unwrap();
        }
    });
    let first = user.fetch().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| user.partial_bytes() == 300_000);
    let log = user.home().join("log");
    let second = user.fetch().stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
    wait_until(|| fs::read_to_string(&log).unwrap().contains("waiting for another hunch"));
    gate.wait();

    for output in [first, second].map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout.trim_ascii(), user.model_dir().as_os_str().as_encoded_bytes());
    }
    assert_whole(&user.model_dir());
    assert_eq!(user.hub.asked("/resolve/").len(), 3);
}

#[test]
fn the_token_goes_to_the_hub_alone_and_the_range_follows_a_redirect() {
    let cdn = Server::new(hub::answer);
    let elsewhere = format!("http://localhost:{}", cdn.port);
    let user = User::new(move |request, stream| match &request.path {
        _ if request.header("authorization") != Some("Bearer hf_mock") => respond(stream, 401, "", b""),
        path if path.ends_with(WEIGHTS) => respond(stream, 302, &format!("Location: {elsewhere}{path}\r\n"), b""),
        path if path.starts_with("/acme") => respond(stream, 307, &format!("Location: /moved{path}\r\n"), b""),
        _ => hub::answer(request, stream),
    });
    assert_has(&fails(&mut user.fetch()), &["the hub refused with HTTP 401", "HF_TOKEN"]);

    write(&user.partial(), &content(WEIGHTS)[..123]);
    assert!(!notes(user.fetch().env("HF_TOKEN", "hf_mock")).contains("hf_mock"));
    assert_whole(&user.model_dir());
    let [request] = &cdn.asked("")[..] else { panic!("not one request") };
    assert_eq!((request.header("authorization"), hub::offset(request)), (None, 123));

    write(&user.home().join(".cache/huggingface/token"), "hf_mock\n");
    succeeds(&mut user.fetch());
}

#[test]
fn proxy_variables_are_followed() {
    let user = User::new(hub::answer);
    let hub_port = user.hub.port;
    let proxy = Server::new(move |_, mut client| {
        let hub = TcpStream::connect(("127.0.0.1", hub_port)).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut { client }, &mut &hub));
            io::copy(&mut &hub, &mut { client }).ok();
            client.shutdown(Shutdown::Both).ok();
        });
    });
    let address = format!("http://ann:secret@127.0.0.1:{}", proxy.port);
    succeeds(user.fetch().env("http_proxy", &address));
    assert_whole(&user.model_dir());
    let tunnels = proxy.asked(&format!("127.0.0.1:{hub_port}"));
    assert_eq!(tunnels.len(), user.hub.asked("").len());
    assert_eq!(tunnels[0].header("proxy-authorization"), Some("Basic YW5uOnNlY3JldA=="));

    succeeds(user.fetch().env("HTTP_PROXY", &address).env("NO_PROXY", "example.org, 127.0.0.1"));
    succeeds(user.fetch().env("https_proxy", &address));
    assert_eq!(proxy.asked("").len(), tunnels.len());
    succeeds(user.fetch().env("ALL_PROXY", &address));
    // The branch's commit, and that commit's files.
    assert_eq!(proxy.asked("").len(), tunnels.len() + 2);
}

#[test]
fn a_list_of_files_is_read_to_its_last_page() {
    let user = User::with_fault("/tree/", |request, stream| {
        let listing = hub::listing();
        let (first, rest) = listing.as_array().unwrap().split_at(1);
        match request.path.ends_with("?cursor=2") {
            false => respond(stream, 200, "Link: </x?cursor=2>; rel=\"next\"\r\n", &serde_json::to_vec(first).unwrap()),
            true => respond(stream, 200, "", &serde_json::to_vec(rest).unwrap()),
        }
    });
    succeeds(&mut user.fetch());
    assert_whole(&user.model_dir());
}

#[test]
fn a_wrong_name_or_setting_is_named_and_leaves_nothing_behind() {
    let user = User::new(hub::answer);
    let fetch = |model: &str| fails(&mut user.hunch(&["fetch", "--model", model]));
    assert_has(&fetch("acme/nothing"), &["acme/nothing", "HTTP 404 (Repository not found)"]);
    assert_has(&fetch("d3-light"), &["\"d3-light\" is not a folder", "d3-lite"]);
    assert_has(&fetch("./nowhere"), &["cannot open the folder ./nowhere"]);
    assert_has(&fetch(env!("CARGO_BIN_EXE_hunch")), &["is a file"]);
    for name in ["HF_ENDPOINT", "HF_HUB_DOWNLOAD_TIMEOUT", "http_proxy"] {
        assert_has(&fails(user.fetch().env(name, "not one")), &[&format!("{name} is")]);
    }
    assert_eq!(fs::read_dir(user.home()).unwrap().count(), 0);
}
