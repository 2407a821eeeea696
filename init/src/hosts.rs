//! The names that lead to the enclave itself. A container's runtime would write them for a program.

/// It leads to 127.0.0.1, so a program that listens on it gets its clients.
pub(crate) const OWN_NAME: &str = "enclave";

/// An image's `/etc/hosts`, with a line for each of those names that it lacks.
pub(crate) fn complete(table: &str, has_ipv6: bool) -> String {
    let lines = || table.trim_start_matches('\u{feff}').lines();
    let has = |name: &str| {
        let entries = lines().filter_map(|line| line.split('#').next());
        entries.flat_map(|it| it.split_whitespace().skip(1)).any(|it| it.eq_ignore_ascii_case(name))
    };
    let own = format!("127.0.0.1 {OWN_NAME}");
    let missing = [
        ("127.0.0.1 localhost", !has("localhost")),
        ("::1 localhost ip6-localhost ip6-loopback", !has("localhost") && has_ipv6),
        (&own, !has(OWN_NAME)),
    ];
    let missing = missing.into_iter().filter_map(|(line, is_missing)| is_missing.then_some(line));
    lines().chain(missing).flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_own_lines_stay_and_no_name_is_given_twice() {
        assert_eq!(complete("", false), "127.0.0.1 localhost\n127.0.0.1 enclave\n");
        assert_eq!(
            complete("\u{feff}127.0.0.1\ta LocalHost\r\n10.0.0.1 db # enclave", true),
            "127.0.0.1\ta LocalHost\n10.0.0.1 db # enclave\n127.0.0.1 enclave\n"
        );
    }
}
