//! Baton's command lines mean what they mean to Baton, with or without `http` before them.

use crate::program::{number, run};
use crate::servers::Scripted;

#[test]
fn requests_are_shared_among_the_clients_and_there_is_one_by_default() {
    for command in ["", "http"] {
        for (args, requests) in [("-c 10 -r 101", 101), ("-r=7 -t 0", 7), ("", 1)] {
            let server = Scripted::with_delay(0);
            let run = run(&format!("{command} {args} -u {} --json out.json", server.url));
            let clients = if requests == 101 { 10 } else { 1 };
            assert_eq!(run.succeeded().json("out.json")["clients"], clients);
            assert_eq!(server.requests(), requests);
        }
    }
}

#[test]
fn seconds_replace_the_count_and_still_give_latencies() {
    let server = Scripted::with_delay(1);
    let run = run(&format!("-u {} -r 2 -t 1 --json out.json", server.url)).succeeded();
    assert!(run.stderr.contains(": 1s from 1 client"), "{}", run.stderr);
    assert!(number(&run.json("out.json")["latency_us"]["p50"]) >= 999.0);
}

#[test]
fn a_file_replaces_the_body_and_is_sent_as_it_is() {
    let server = Scripted::with_delay(0);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\xff\0\r\n").unwrap();
    run(&format!("-u {} -m POST -b text", server.url)).succeeded();
    run(&format!("-u {} -m POST -b text -f {}", server.url, file.path().display())).succeeded();
    let received = server.received();
    assert_eq!((&received[0].body[..], &received[1].body[..]), (&b"text"[..], &b"\xff\0\r\n"[..]));
    assert_eq!(received[1].head[0], "POST / HTTP/1.1");
}
