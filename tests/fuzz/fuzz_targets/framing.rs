//! A connection's bytes, whole and in packets. The server's modules are private, so they are compiled in here.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the server uses more of its modules")]

#[path = "../../../server-min/src/budget.rs"]
mod budget;
#[path = "../../../server-min/src/encoding.rs"]
mod encoding;
#[path = "../../../server-min/src/http/mod.rs"]
mod http;

use encoding::Encoding;
use http::{Connection, Message, Response};
use std::time::Instant;

/// Lower than the server's, so that short inputs reach it.
const MAX_BODY_BYTES: usize = 1 << 17;

fn converse(stream: &[u8], packet_bytes: usize) -> Vec<Message> {
    let now = Instant::now();
    let (mut connection, mut messages) = (Connection::new(now), Vec::new());
    for packet in stream.chunks(packet_bytes).chain([&[][..]]) {
        connection.receive(packet, now);
        loop {
            match connection.poll(now, |head| head.method != "GET") {
                Some(Ok(message)) => {
                    connection.respond(&Response::ok(Vec::new()), now);
                    messages.push(message);
                }
                Some(Err(refusal)) => {
                    assert!((400..500).contains(&refusal.status));
                    connection.interrupt();
                    connection.respond(&refusal.into(), now);
                }
                None if connection.output().is_empty() => break,
                None => {}
            }
            connection.sent(connection.output().len(), now);
        }
    }
    assert!(connection.is_closed());
    messages
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&packet_bytes, stream)) = input.split_first() else { return };
    let messages = converse(stream, usize::MAX);
    assert_eq!(messages, converse(stream, usize::from(packet_bytes) + 1));
    for Message { head, body } in messages {
        match Encoding::named(&head.content_encodings).and_then(|encoding| Ok(encoding.decode(&body, MAX_BODY_BYTES)?))
        {
            Ok(plain) => assert!(plain.len() <= MAX_BODY_BYTES),
            Err(refusal) => assert!((400..500).contains(&refusal.status)),
        }
    }
});
