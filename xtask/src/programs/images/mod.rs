//! Real programs, each built into an image and started by `vestibule-proxy run --simulate`. The same
//! files also run natively, as in a container, and both must give the same answers.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_support::archive::docker_save;
use test_support::client::{pattern, sha256};
use test_support::dnsmasq;
use test_support::process::{Process, output, shell};

use super::nginx;
use super::testbed::{OUTER_CORE, Server, Testbed};
use crate::cache::cache;
use crate::packages;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/programs/images");

/// Each listens on port 8000.
const PROGRAMS: [(&str, &str); 6] = [
    ("nginx", "/usr/bin/nginx -e stderr -p /tmp/app -c /app/nginx.conf"),
    ("gunicorn", "/usr/bin/python3 -m gunicorn --bind localhost:8000 --pythonpath /app wsgi:app"),
    ("node", "/usr/bin/node /app/app.mjs"),
    ("go", "/app/app"),
    ("java", "/opt/java/bin/java -cp /app App"),
    ("redis", "/usr/bin/redis-server --bind localhost --port 8000 --pidfile /run/app/pid"),
];
const VARIABLES: [&str; 2] = ["SSL_CERT_FILE=/app/cert.pem", "NODE_EXTRA_CA_CERTS=/app/cert.pem"];
const RECORDS: [&str; 2] =
    ["--srv-host=_mongodb._tcp.db.test,db.test,27017", "--txt-record=db.test,replicaSet=rs0"];

/// Installs the Node program's packages, which has to be done before the network is left.
pub(super) fn prepare() -> Result<()> {
    packages::require(&[
        ("dnsmasq", "dnsmasq-base"),
        ("go", "golang-go"),
        ("gunicorn", "gunicorn"),
        ("jlink", "default-jdk-headless"),
        ("npm", "npm"),
        ("redis-server", "redis-server"),
    ])?;
    ensure!(rustix::process::geteuid().is_root(), "images have several users, so they need root");
    let script = format!("cp '{SOURCES}/package.json' .; npm install --omit=dev --silent");
    output(shell(&script).current_dir(node_folder()?)).map(drop)
}

fn node_folder() -> Result<PathBuf> {
    let folder = cache()?.join("node");
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub(super) fn run(outside: &Testbed<'_>) -> Result<()> {
    let _servers = (nginx::native(outside, OUTER_CORE)?, dnsmasq::start(&RECORDS)?);
    for (name, command) in PROGRAMS {
        let testbed = outside.another()?;
        std::fs::copy(outside.file("cert.pem"), testbed.file("cert.pem"))?;
        compare(&testbed, name, command).context(name)?;
    }
    Ok(())
}

fn compare(testbed: &Testbed<'_>, name: &str, command: &str) -> Result<()> {
    let is_http = name != "redis";
    let words = Vec::from_iter(command.split(' '));
    build(testbed, name, &words, is_http)?;
    let mut run = testbed.ours("vestibule-proxy")?;
    let inside = Server(Process::start(run.args(["run", "app.eif", "--simulate", "sim"]))?);

    let mut native = testbed.command(OUTER_CORE, "unshare");
    native.args(["--mount", "--uts"]).arg(Path::new(SOURCES).join("native.sh"));
    let is_up = || TcpStream::connect("127.0.0.1:8000").is_ok();
    let log = || std::fs::read_to_string(testbed.file("native.log")).unwrap_or_default();
    let _native = Server::start(native.args(VARIABLES).args(&words), is_up).with_context(log)?;

    let questions = if is_http { http_questions(testbed, name)? } else { redis_questions() };
    for (question, wanted) in &questions {
        let ask = |url, port| {
            let mut script = shell(question);
            output(script.current_dir(testbed.file("")).env("URL", url).env("PORT", port))
        };
        let native = ask("http://127.0.0.1:8000", "8000").with_context(log)?;
        let answer = ask("https://127.0.0.1:8443", "8443").with_context(|| inside.0.log())?;
        ensure!(answer == native, "{question}\nnatively: {native}\ninside: {answer}");
        ensure!(answer.contains(wanted), "{question}\nwanted: {wanted}\nboth gave: {answer}");
    }
    println!("{name}: its image gave the same {} answers as it does natively", questions.len());
    Ok(())
}

fn build(testbed: &Testbed<'_>, name: &str, words: &[&str], is_http: bool) -> Result<()> {
    let supervisor = testbed.built().path("vestibule-init")?;
    let mut package = Command::new(Path::new(SOURCES).join("package.sh"));
    package.arg(name).arg(supervisor).arg(node_folder()?.join("node_modules"));
    let path = format!("{}:/usr/sbin", std::env::var("PATH")?);
    output(package.current_dir(testbed.file("")).env("PATH", path))?;
    let settings = json!({"Cmd": words, "Env": VARIABLES, "User": "app", "WorkingDir": "/tmp/app"});
    docker_save(&testbed.file(""), &settings.to_string())?;

    let tls = if is_http { "{self_signed: [localhost]}" } else { "passthrough" };
    let ingress = format!("ingress: [{{listen_port: 8443, forward_to: 8000, tls: {tls}}}]");
    testbed.set_manifest(&format!("{ingress}\negress: {{allow: [files.test, db.test]}}"))?;
    // A simulation boots no kernel, so any file will do for one.
    let options = "build --kernel enclaver.yaml --rootfs image.tar --manifest enclaver.yaml \
                   --output app.eif --supervise";
    let mut builder = testbed.ours("vestibule-image")?;
    builder.args(options.split_whitespace()).arg("--init").arg(supervisor);
    output(builder.args(["--arch", std::env::consts::ARCH])).map(drop)
}

/// Each is a script, with a part of what it has to print.
fn http_questions(testbed: &Testbed<'_>, name: &str) -> Result<Vec<(String, String)>> {
    let body = pattern(1_000_000);
    testbed.write("body", &body)?;
    testbed.write("large", pattern(5_000_000))?;
    let curl = |options: &str, path: &str| {
        let report = r"-w ' %{http_code}\n' -D head";
        let curl = format!("curl -sSgk --http1.1 -H 'X-API-Key: key' {report} {options}");
        format!(r#"{curl} "$URL"'{path}'; grep -i x-api-version head || true"#)
    };
    let digest = if name == "nginx" { String::new() } else { format!(" {}", sha256(&body)) };
    let user = if name == "nginx" { "" } else { "app /home/app /tmp/app " };
    let odd = r#"/a?filter={"a":1}"#;
    // The JDK's server refuses that target itself.
    let odd_answer = if name == "java" { " 400".to_owned() } else { format!("GET {odd} key") };
    Ok(vec![
        (curl("", "/world"), format!("{user}for-the-group kept-in-run")),
        (curl("", "/fetch"), format!("{} 200", nginx::page())),
        (curl("", odd), odd_answer),
        (curl("--data-binary @body", "/a"), format!("POST /a key{digest} 200")),
        (curl("-T - <body", "/a"), format!("PUT /a key{digest} 200")),
        (curl("--data-binary @large -o /dev/null", "/refuse"), " 413".to_owned()),
    ])
}

fn redis_questions() -> Vec<(String, String)> {
    let questions = [
        ("set greeting hello", "OK"),
        ("get greeting", "hello"),
        ("config get dir", "/tmp/app"),
        ("save", "OK"),
        ("eval 'return #string.rep(\"a\", 9)' 0", "9"),
    ];
    let ask = |(words, wanted): (_, &str)| (format!("redis-cli -p $PORT {words}"), wanted.into());
    questions.map(ask).into()
}
