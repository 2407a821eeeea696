//! `bulk`: every way is measured, and only whole transfers count.

use crate::program::{number, run};
use crate::servers::{Action, Scripted};

const PATHS: [&str; 3] = ["full", "no_proxy", "direct"];

#[test]
fn it_measures_each_way_on_each_path_and_times_downloads() {
    let run =
        run("bulk --size 100KB --streams 1,3 --rates 1MB -d 300ms --largest 20KB --repeats 1");
    let run = run.succeeded();
    let json = run.json("vestibule-bulk.json");
    let throughput = json["throughput"].as_array().unwrap();
    let kinds: Vec<_> = throughput
        .iter()
        .map(|it| format!("{} {}", it["direction"].as_str().unwrap(), it["streams"]))
        .collect();
    assert_eq!(kinds, ["download 1", "download 3", "upload 1", "upload 3"]);
    for (metrics, path) in throughput.iter().flat_map(|it| PATHS.map(|path| (it, path))) {
        assert!(number(&metrics["flat_out"]["paths"][path]["bytes_per_second"]) > 0.0);
        let step = &metrics["steps"][0];
        assert_eq!(step["offered_bytes_per_second"], 1e6);
        let achieved = number(&step["paths"][path]["bytes_per_second"]);
        assert!((1.0..=1.001e6).contains(&achieved), "{step}");
    }

    let downloads = json["downloads"].as_array().unwrap();
    assert_eq!(Vec::from_iter(downloads.iter().map(|it| number(&it["bytes"]))), [1e3, 1e4, 2e4]);
    let [full, _, direct] = PATHS.map(|path| &downloads[0]["paths"][path]);
    let mut samples: Vec<_> = full["samples_us"].as_array().unwrap().iter().map(number).collect();
    samples.sort_by(f64::total_cmp);
    let mean = samples[2..8].iter().sum::<f64>() / 6.0;
    let ratio = mean / number(&direct["trimmed_mean_us"]);
    assert!((number(&full["ratio_to_direct"]) - ratio).abs() < 1e-6);
    assert_eq!(run.file("vestibule-bulk.html").unwrap().matches("<svg").count(), 5);
}

#[test]
fn wrong_bytes_and_short_transfers_fail_it() {
    const RIGHT: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n\0\x01";
    const WRONG: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n\0\0";
    const SHORT: &str = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n\0";
    const HASH: &str = "HTTP/1.1 200 OK\r\nContent-Length: 64\r\n\r\n\
        b413f47d13ee2fe6c845b2ee141af81de858df4ec549a58b7970bb96645bc8d2";
    for (first, message) in [(WRONG, "wrong body"), (RIGHT, "a body of 1 bytes, not 2")] {
        let servers = PATHS.map(|_| {
            Scripted::start(move |number| Action::Reply([first, HASH, SHORT][number.min(2)]))
        });
        let [full, no_proxy, direct] = servers.each_ref().map(|server| &server.url);
        run(&format!("bulk --size 2 --full {full} --no-proxy {no_proxy} --direct {direct}"))
            .failed(1, message);
    }
}
