//! Unusable arguments exit with 2 and one message, before any load is sent.

use crate::program::run;

#[test]
fn each_mistake_gets_one_clear_message() {
    for (args, message) in [
        ("compare -n 0", "--requests"),
        ("-c 0", "--clients"),
        ("compare --json missing/out.json", "there is no folder missing"),
        ("compare --svg .", "expected the name of a file"),
        ("http", "<URL>"),
        ("http 127.0.0.1:1", "expected http://"),
        ("http http://127.0.0.1:99999/", "expected a port"),
        ("http http://127.0.0.1:1/ -n 1 -d 1s", "cannot be used with"),
        ("http http://127.0.0.1:1/ -d soon", "expected a time"),
        ("http http://127.0.0.1:1/ -d 0", "expected a time"),
        ("http http://127.0.0.1:1/ --timeout 18446744073709551615", "expected a time"),
        ("http http://127.0.0.1:1/ --rate 0", "--rate"),
        ("http http://127.0.0.1:1/ --connect nowhere", "--connect"),
        ("http http://127.0.0.1:1/ --policy p.yaml", "need an https:// URL"),
        ("http https://127.0.0.1:1/", "needs --policy FILE"),
        ("http https://127.0.0.1:1/ --policy p.yaml --insecure", "cannot be used with"),
        ("http https://127.0.0.1:1/ --policy missing.yaml", "missing.yaml"),
        ("attest https://127.0.0.1:1/", "--policy"),
        ("attest http://127.0.0.1:1/ --policy p.yaml", "expected https://"),
        ("attest https://127.0.0.1:1/ --policy p.yaml --nsm", "cannot be used with"),
        ("attest --environment nitro", "--nsm"),
        ("attest --nsm", "/dev/nsm does not exist"),
    ] {
        assert_eq!(run(args).failed(2, message).stdout, "", "{args}");
    }
}
