//! Connections driven with bytes and a made-up clock.

use super::connection::{IDLE, LINGER, MIN_BYTES_PER_SECOND, PROBE, STALL};
use super::{Connection, Message, Response};
use crate::MAX_BODY_BYTES;
use proptest::prelude::*;
use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);

/// Echoes each body, and reads all output at once.
struct Peer {
    connection: Connection,
    now: Instant,
    messages: Vec<Message>,
    received: Vec<u8>,
}

impl Peer {
    fn new() -> Peer {
        let now = Instant::now();
        Peer { connection: Connection::new(now), now, messages: Vec::new(), received: Vec::new() }
    }

    fn sending(bytes: impl AsRef<[u8]>) -> Peer {
        let mut peer = Peer::new();
        peer.send(bytes);
        peer
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.connection.receive(bytes.as_ref(), self.now);
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        loop {
            match self.connection.poll(self.now, |head| head.path != "/unwanted") {
                Some(Ok(message)) => {
                    self.connection.respond(&Response::ok(message.body.clone()), self.now);
                    self.messages.push(message);
                }
                Some(Err(refusal)) => {
                    self.connection.interrupt();
                    self.connection.respond(&refusal.into(), self.now);
                }
                None => {}
            }
            let bytes = self.connection.output().len();
            if bytes == 0 {
                return;
            }
            self.received.extend(self.connection.output());
            self.connection.sent(bytes, self.now);
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.received).into()
    }

    fn bodies(&self) -> Vec<&[u8]> {
        self.messages.iter().map(|message| &message.body[..]).collect()
    }
}

fn post(headers: &str, body: &str) -> String {
    format!("POST /v1/systemone HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

#[test]
fn a_response_is_framed_and_the_connection_stays_open() {
    let peer = Peer::sending(post("content-length: 2", "{}"));
    let expected =
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\n{}";
    assert_eq!(peer.text(), expected);
    assert!(!peer.connection.has_output_ended());
}

#[test]
fn keep_alive_follows_the_version_and_the_header() {
    for (version, header, closes) in [
        ("1.1", "Connection: Upgrade, Close\r\n", true),
        ("1.0", "", true),
        ("1.0", "Connection: Keep-Alive\r\n", false),
    ] {
        let peer = Peer::sending(format!("GET / HTTP/{version}\r\n{header}\r\n").repeat(2));
        assert_eq!(peer.connection.has_output_ended(), closes, "{version} {header}");
        assert_eq!(peer.messages.len(), if closes { 1 } else { 2 });
    }
}

#[test]
fn the_path_drops_its_host_and_query() {
    for target in ["/health", "/health?from=http://a/b", "http://localhost:8015/health?x"] {
        assert_eq!(Peer::sending(format!("GET {target} HTTP/1.1\r\n\r\n")).messages[0].head.path, "/health");
    }
}

#[test]
fn a_response_to_head_has_a_length_but_no_body() {
    let text = Peer::sending("HEAD / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}").text();
    assert!(text.contains("Content-Length: 2\r\n") && text.ends_with("\r\n\r\n"), "{text}");
}

#[test]
fn continue_is_sent_only_for_a_body_that_is_wanted() {
    let mut peer = Peer::sending(post("Expect: 100-Continue\r\nContent-Length: 2", ""));
    assert_eq!(peer.text(), "HTTP/1.1 100 Continue\r\n\r\n");
    peer.send("{}");
    assert_eq!(peer.bodies(), [b"{}"]);
    let too_large = format!("Expect: 100-continue\r\nContent-Length: {}", MAX_BODY_BYTES + 1);
    assert!(Peer::sending(post(&too_large, "")).text().starts_with("HTTP/1.1 413 "));
    assert_eq!(Peer::sending("POST / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n").text(), "");
}

#[test]
fn broken_framing_is_named_and_ends_the_connection() {
    let chunked = |body: &str| post("Transfer-Encoding: chunked", body);
    for (request, status, cause) in [
        ("\x16\x03\x01\x02\x00".into(), 400, "not plain HTTP/1.1"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), 400, "not plain HTTP/1.1"),
        (post("Content-Length: -1", ""), 400, "whole number"),
        (post("Content-Length: +2", "{}"), 400, "whole number"),
        (post("Content-Length:", "{}"), 400, "whole number"),
        (post("Content-Length: 2\r\nContent-Length: 3", "{}"), 400, "whole number"),
        (post("Content-Length: 2\r\nTransfer-Encoding: chunked", "{}"), 400, "not both"),
        (post("Transfer-Encoding: gzip, chunked", ""), 400, "only be `chunked`"),
        (post("Expect: magic", ""), 417, "100-continue"),
        (post("Content-Length: 33554433", ""), 413, "33554433 bytes; the limit is 33554432"),
        (post(&format!("Cookie: {}", "x".repeat(40_000)), ""), 431, "32768 bytes"),
        (post(&["A: b"; 129].join("\r\n"), ""), 431, "128 fields"),
        (chunked("\r\n\r\n"), 400, "hexadecimal"),
        (chunked("zz\r\n"), 400, "hexadecimal"),
        (chunked("1\r\n{}\r\n"), 400, "longer than its size"),
        (chunked("2\n{}\n"), 400, "carriage return"),
        (chunked(&format!("1;{}", "x".repeat(5000))), 400, "4096 bytes"),
        (chunked("1\r\nx\r\n2000000\r\n"), 413, "at least 33554433 bytes"),
        (chunked("1\r\nx\r\nffffffffffffffff\r\n"), 413, "at least"),
        (chunked(&format!("0\r\n{}", "A: b\r\n".repeat(6000))), 431, "trailers"),
    ] {
        let peer = Peer::sending(&request);
        let text = peer.text();
        assert!(text.starts_with(&format!("HTTP/1.1 {status} ")) && text.contains(cause), "{request:.80}: {text}");
        assert!(text.contains("Connection: close") && peer.connection.has_output_ended());
    }
}

#[test]
fn a_body_of_exactly_the_limit_is_read() {
    let peer = Peer::sending(post(&format!("Content-Length: {MAX_BODY_BYTES}"), &" ".repeat(MAX_BODY_BYTES)));
    assert_eq!(peer.bodies()[0].len(), MAX_BODY_BYTES);
}

#[test]
fn an_idle_connection_closes_in_silence() {
    let mut peer = Peer::sending("GET / HTTP/1.1\r\n\r\n\r\n");
    peer.received.clear();
    peer.wait(IDLE - SECOND);
    assert!(!peer.connection.is_closed());
    peer.wait(SECOND);
    assert!(peer.connection.is_closed() && peer.received.is_empty());
}

#[test]
fn a_head_has_one_deadline_and_a_body_a_least_speed() {
    let mut peer = Peer::new();
    peer.wait(IDLE - SECOND);
    peer.send("GET /");
    peer.wait(STALL - SECOND);
    peer.send("health");
    assert_eq!(peer.text(), "");
    peer.wait(SECOND);
    assert!(peer.text().starts_with("HTTP/1.1 408 "));

    // A fast start earns nothing, and half the speed loses half a second each second.
    let mut peer = Peer::sending(post("Content-Length: 30000000", &" ".repeat(9 << 20)));
    for (seconds, bytes) in [(100, MIN_BYTES_PER_SECOND), (57, MIN_BYTES_PER_SECOND / 2)] {
        for _ in 0..seconds {
            peer.wait(SECOND);
            peer.send(vec![b' '; bytes as usize]);
        }
    }
    assert_eq!(peer.text(), "");
    peer.wait(2 * SECOND);
    assert!(peer.text().starts_with("HTTP/1.1 408 ") && peer.connection.buffered_bytes() == 0);
}

#[test]
fn a_reader_that_trickles_is_closed() {
    let mut now = Instant::now();
    let mut connection = Connection::new(now);
    connection.receive(b"GET / HTTP/1.1\r\n\r\n", now);
    assert!(connection.poll(now, |_| true).is_some());
    connection.respond(&Response::ok(vec![b' '; 1 << 20]), now);
    for _ in 0..=STALL.as_secs() {
        assert!(connection.poll(now, |_| true).is_none() && !connection.is_closed());
        now += SECOND;
        connection.sent(100, now);
    }
    assert!(connection.poll(now, |_| true).is_none() && connection.is_closed());
}

#[test]
fn a_client_that_hung_up_is_probed_with_its_responses_first_bytes() {
    let mut peer = Peer::new();
    peer.connection.receive(b"GET / HTTP/1.1\r\n\r\n", peer.now);
    assert!(peer.connection.poll(peer.now, |_| true).is_some());
    peer.connection.hang_up();
    for (time, text) in [(Duration::ZERO, "H"), (PROBE, "HT"), (PROBE, "HT"), (PROBE, "HTT")] {
        peer.wait(time);
        assert_eq!(peer.text(), text);
    }
    (0..20).for_each(|_| peer.wait(IDLE));
    peer.connection.respond(&Response::ok(b"{}".into()), peer.now);
    peer.wait(Duration::ZERO);
    assert!(peer.text().starts_with("HTTP/1.1 200 OK\r\n"));
}

#[test]
fn an_unwanted_body_is_read_only_if_it_is_small_and_on_its_way() {
    let unwanted = |headers: &str| Peer::sending(format!("POST /unwanted HTTP/1.1\r\n{headers}\r\n\r\n{{}}"));
    assert!(!unwanted("Content-Length: 2").connection.has_output_ended());
    for headers in ["Content-Length: 70000", "Transfer-Encoding: chunked", "Content-Length: 2\r\nExpect: 100-continue"]
    {
        let peer = unwanted(headers);
        assert!(peer.bodies() == [b""] && peer.connection.has_output_ended() && !peer.text().contains("Continue"));
    }
}

#[test]
fn a_refused_body_is_discarded_for_a_while() {
    let mut peer = Peer::sending(post("Content-Length: 99999999", ""));
    peer.wait(LINGER - SECOND);
    peer.send(vec![b'x'; 1 << 20]);
    assert!(peer.connection.wants_input() && !peer.connection.is_closed());
    peer.wait(SECOND);
    assert!(peer.connection.is_closed());
}

#[test]
fn a_request_cut_short_is_refused() {
    let mut peer = Peer::sending(post("Content-Length: 9", "{}"));
    peer.send("");
    assert!(peer.text().starts_with("HTTP/1.1 400 ") && peer.messages.is_empty() && peer.connection.is_closed());
}

#[test]
fn a_pass_may_take_any_time_but_its_reader_may_not() {
    let start = Instant::now();
    let mut connection = Connection::new(start);
    connection.receive("GET / HTTP/1.1\r\n\r\n".repeat(5000).as_bytes(), start);
    assert!(connection.poll(start, |_| true).is_some());
    assert!(!connection.wants_input());
    let later = start + 100 * IDLE;
    assert!(connection.poll(later, |_| true).is_none() && !connection.is_closed());
    connection.respond(&Response::ok(b"{}".into()), later);
    assert!(connection.poll(later, |_| true).is_none(), "the next request waits until this response has left");
    assert!(connection.poll(later + STALL, |_| true).is_none() && connection.is_closed());
}

/// A body, with the sizes of its chunks if it is sent in chunks.
fn wire((body, chunk_bytes): &(Vec<u8>, Option<usize>)) -> Vec<u8> {
    let Some(chunk_bytes) = *chunk_bytes else {
        return [post(&format!("Content-Length: {}", body.len()), "").as_bytes(), body].concat();
    };
    let mut wire = post("Transfer-Encoding: Chunked", "").into_bytes();
    for chunk in body.chunks(chunk_bytes) {
        wire.extend([format!("{:X};a=b\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    [&wire[..], b"0\r\nTrailer: x\r\n\r\n"].concat()
}

fn requests() -> impl Strategy<Value = Vec<(Vec<u8>, Option<usize>)>> {
    prop::collection::vec((prop::collection::vec(any::<u8>(), 0..100), prop::option::of(1..40usize)), 1..5)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn pipelined_bodies_survive_any_packet_size(requests in requests(), packet_bytes in 1..200usize) {
        let mut peer = Peer::new();
        requests.iter().flat_map(wire).collect::<Vec<_>>().chunks(packet_bytes).for_each(|packet| peer.send(packet));
        prop_assert_eq!(peer.bodies(), requests.iter().map(|(body, _)| &body[..]).collect::<Vec<_>>());
    }

    #[test]
    fn damage_is_read_alike_in_any_packets_and_ends_in_a_close(
        requests in requests(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        packet_bytes in 1..200usize,
    ) {
        let mut stream: Vec<u8> = requests.iter().flat_map(wire).collect();
        for (at, byte) in damage {
            *at.get_mut(&mut stream) = byte;
        }
        let [whole, cut] = [stream.len(), packet_bytes].map(|packet_bytes| {
            let mut peer = Peer::new();
            stream.chunks(packet_bytes).chain([&[][..]]).for_each(|packet| peer.send(packet));
            peer
        });
        prop_assert!(whole.connection.is_closed() && cut.connection.is_closed());
        prop_assert!(!whole.text().contains("HTTP/1.1 5"));
        prop_assert_eq!(whole.messages, cut.messages);
    }
}
