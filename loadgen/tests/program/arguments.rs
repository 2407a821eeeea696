//! Unusable arguments exit with 2 and one message, before any load is sent.

use crate::program::run;

#[test]
fn each_mistake_gets_one_clear_message() {
    for (args, message) in [
        ("compare -n 0", "--requests"),
        ("-c 0", "--clients"),
        ("compare --json missing/out.json", "there is no folder missing"),
        ("compare --svg .", "expected the name of a file"),
        ("http", "<URL|-u <URL>>"),
        ("http 127.0.0.1:1", "expected http://"),
        ("http http://127.0.0.1:99999/", "expected a port"),
        ("http http://127.0.0.1:1/ -n 1 -d 1s", "cannot be used with"),
        ("http http://127.0.0.1:1/ -d soon", "expected a time"),
        ("http http://127.0.0.1:1/ -d 0", "expected a time"),
        ("http http://127.0.0.1:1/ --timeout 18446744073709551615", "expected a time"),
        ("http http://127.0.0.1:1/ --rate 0", "--rate"),
        ("http http://127.0.0.1:1/ --connect nowhere", "--connect"),
        ("http http://127.0.0.1:1/ --policy p.yaml", "need an https:// URL"),
        ("http https://127.0.0.1:1/ --ca missing.pem", "missing.pem"),
        ("http https://127.0.0.1:1/ --ca /dev/null", "none in PEM form"),
        ("http http://127.0.0.1:1/ -H Nameless", "NAME: VALUE"),
        ("http http://127.0.0.1:1/ -m CONNECT", "expected a method"),
        ("http http://127.0.0.1:1/ --streams 2", "--http2"),
        ("http http://127.0.0.1:1/ --rate 1,2 -n 5", "-d TIME"),
        ("-u http://127.0.0.1:1/ -f missing.txt", "cannot read missing.txt"),
        ("compare --path hello", "begins with /"),
        ("compare --insecure", "need an https:// URL"),
        ("compare --environment nitro", "--full"),
        ("bulk --size 1GB", "at most 256MiB"),
        ("bulk --largest huge", "expected a size"),
        ("startup --command true", "<URL>"),
        ("gate", "--base"),
        ("gate --base http://127.0.0.1:1/", "--candidate"),
        ("gate --base nowhere --candidate nowhere", "cannot use nowhere"),
        ("gate --base-command true --candidate-command true", "{port}"),
        ("gate --base https://127.0.0.1:1/ --candidate http://127.0.0.1:1/ --policy p", "https://"),
        ("gate --min-ratio NaN", "expected a ratio"),
        ("gate --base a --candidate b --max-rate-drop 100", "expected a percentage"),
        ("report /dev/null", "cannot read a report"),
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

#[test]
fn an_endless_file_is_refused_with_its_name_and_the_limit() {
    run("report /dev/zero").failed(2, "/dev/zero: it is over 64 MiB");
    run("http https://127.0.0.1:1/ --ca /dev/zero").failed(2, "/dev/zero: it is over 16 MiB");
}
