//! `run IMAGE --simulate DIR`.

use test_support::archive::docker_save;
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

const PROBE: &str = "echo $(id -u):$(id -g) $(pwd) $COLOUR ${FROM_THE_SHELL-unset} $HOME $(ls /)
    cat /srv/public /srv/group /run/app/kept /srv/private; touch /srv/new /new /run/new /tmp/new
    cp /bin/busybox /tmp/echo; /tmp/echo executed; echo reopened >/dev/stdout
    echo $HOSTNAME $(hostname) $(hostname -i) $(hostname -f); nc -w 1 localhost 1; exit 9";

fn check_a_supervised_image(prefix: &str) {
    let workspace = workspace();
    workspace.write("rootfs/probe", PROBE);
    workspace.shell(
        "cd rootfs; mkdir -p srv etc run/app; echo kept in run >run/app/kept
         echo app:x:1000:1001::/home/app:/bin/sh >etc/passwd; echo certs:x:60:app >etc/group
         for who in public group private; do echo for $who >srv/$who; done
         chmod 640 srv/group; chmod 600 srv/private
         tar --owner 0 --group 60 -cf ../layer.tar .",
    );
    docker_save(workspace.dir(), r#"{"User": "app", "WorkingDir": "/tmp/work"}"#).unwrap();
    let build = BUILD.replace("--rootfs rootfs", "--rootfs image.tar");
    workspace.shell(&format!("{build} --env COLOUR=red --supervise -- busybox sh /probe"));
    let first = "1000:1001 /tmp/work red unset /home/app bin dev etc lib";
    let text = workspace.expect(&format!("{prefix}{RUN}"), 9, first);
    // The proxy shares standard error, and may log between any two of the program's lines.
    let is_log = |line: &&str| line.contains("Z  INFO ") || line.contains("Z  WARN ");
    let printed: String = text.split_inclusive('\n').filter(|line| !is_log(line)).collect();
    for wanted in [
        "for public\nfor group\nkept in run\n",
        "executed\n",
        "reopened\n",
        "enclave enclave 127.0.0.1 enclave\n",
        "(127.0.0.1): Connection refused",
    ] {
        assert!(printed.contains(wanted), "{wanted}: {text}");
    }
    for denied in ["/srv/private'", "/srv/new", " /new", "/run/new"] {
        assert!(text.contains(&format!("{denied}: Permission denied")), "{denied}: {text}");
    }
    for unwanted in ["for private", "usr var", "/tmp/new"] {
        assert!(!text.contains(unwanted), "{unwanted}: {text}");
    }
}

#[test]
#[ignore = "needs namespaces and busybox"]
fn root_has_its_home_and_an_image_with_no_supervisor_has_an_enclaves_bare_world() {
    let workspace = workspace();
    workspace.shell("mkdir rootfs/etc rootfs/tmp; echo root:x:0:0::/root: >rootfs/etc/passwd");
    let probe =
        "-- busybox sh -c 'cp /bin/busybox /tmp/echo; echo $(hostname) $HOME $(/tmp/echo ran).'";
    for (options, wanted) in [
        ("--supervise", "enclave /root ran."),
        ("--supervise --env HOME=/own", "enclave /own ran."),
        ("", "(none) ."),
    ] {
        workspace.shell(&format!("{BUILD} {options} {probe}"));
        workspace.expect(RUN, 0, wanted);
    }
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
