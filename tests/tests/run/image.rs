//! `run IMAGE --simulate DIR`.

use test_support::process::Signal;

use crate::workspace::Workspace;

const BUILD: &str = "vestibule-image build --kernel enclaver.yaml --init /bin/busybox --rootfs rootfs \
                     --manifest enclaver.yaml --output app.eif";
const RUN: &str = "vestibule-proxy run app.eif --simulate sim --publish 0:8443";

/// Its `rootfs` has busybox, and the libraries of our programs.
fn workspace() -> Workspace {
    let workspace =
        Workspace::new("ingress: [{listen_port: 8443, tls: {self_signed: [localhost]}}]");
    workspace.shell(
        "install -D /bin/busybox rootfs/bin/busybox
         ldd bin/vestibule-init | grep -o '/[^ ]*' | xargs cp -L --parents -t rootfs",
    );
    workspace
}

#[test]
#[ignore = "needs namespaces and busybox"]
fn an_embedded_image_has_its_true_pcrs_and_must_have_opted_in() {
    let workspace = workspace();
    workspace.shell(&format!("ln bin/hello-world rootfs; {BUILD} -- /hello-world"));
    let mut run = workspace.start(RUN);
    let url = format!("https://{}/hello-world", run.tcp("ingress:8443").unwrap());
    let request = format!("vestibule-attest request {url} --policy app.policy.yaml");
    workspace.expect(&format!("{request} --root sim/root.pem"), 0, "hello world");
    workspace.expect(&request, 1, "refused (root)");
    run.signal(Signal::TERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(0));

    // This app's builder asks for no simulation.
    workspace.shell(&format!("mv rootfs/hello-world rootfs/sample; {BUILD} -- /sample"));
    workspace.expect(RUN, 2, "has not opted in to simulation");
}

#[test]
#[ignore = "needs namespaces, busybox and curl"]
fn an_image_that_lacks_a_library_fails_here() {
    let workspace = workspace();
    // The builder cannot see what a shell will start.
    workspace.shell(&format!(
        "cp /usr/bin/curl rootfs/bin; {BUILD} --supervise -- busybox sh -c 'curl -V'"
    ));
    workspace.expect(RUN, 127, "libcurl.so");
}

const PROBE: &str = "echo $(id -u):$(id -g) $(pwd) $COLOUR ${FROM_THE_SHELL-unset} $(ls /)
    cat /srv/public; cat /srv/private; touch /srv/new /new /run/new /tmp/new
    cp /bin/busybox /tmp; /tmp/busybox true; exit 9";

fn check_a_supervised_image(prefix: &str) {
    let workspace = workspace();
    workspace.write("rootfs/probe", PROBE);
    let config = serde_json::json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"User": "1000:1001", "WorkingDir": "/srv"},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:DIGEST"]},
    });
    workspace.write("config.json", &config.to_string());
    workspace.shell(&format!(
        "mkdir rootfs/srv; echo for all >rootfs/srv/public
         echo for root >rootfs/srv/private; chmod 600 rootfs/srv/private
         tar -C rootfs --owner 0 --group 0 -cf layer.tar .
         sed -i s/DIGEST/$(sha256sum layer.tar | cut -c-64)/ config.json
         echo '[{{\"Config\": \"config.json\", \"Layers\": [\"layer.tar\"]}}]' >manifest.json
         rm -r rootfs; tar -cf rootfs manifest.json config.json layer.tar
         {BUILD} --env COLOUR=red --supervise -- busybox sh /probe"
    ));
    let text =
        workspace.expect(&format!("{prefix}{RUN}"), 9, "1000:1001 /srv red unset bin dev etc lib");
    assert!(
        text.contains("for all") && !text.contains("for root") && !text.contains("usr var"),
        "{text}"
    );
    for denied in ["/srv/private'", "/srv/new", " /new", "/run/new", "/tmp/busybox"] {
        assert!(text.contains(&format!("{denied}: Permission denied")), "{denied}: {text}");
    }
    assert!(!text.contains("/tmp/new"), "{text}");
}

#[test]
#[ignore = "needs namespaces and busybox"]
fn a_supervised_image_has_its_own_files_variables_and_user() {
    check_a_supervised_image("");
}

#[test]
#[ignore = "needs root to act as another user, user namespaces and busybox"]
fn it_has_the_same_when_run_does_not_run_as_root() {
    check_a_supervised_image("setpriv --reuid 4242 --regid 4242 --clear-groups ");
}
