//! The functions of the guide to calling out, in a crate of their own, against real servers.

use std::process::Command;

use test_support::namespace;
use test_support::postgres::Postgres;
use test_support::process::{Process, output, shell};

use crate::common::{blocks, vestibule};
use crate::readme::build;
use crate::simulation::Simulation;

const MAIN: &str = r#"
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let manifest = enclave_runtime::Manifest::load("enclaver.yaml")?;
    let runtime: Runtime = enclave_runtime::builder().manifest(manifest).simulate_from_env().boot()?;
    let page = http_client(&runtime)?.get("https://api.test/").send().await?.text().await?;
    let sts = aws_sdk_sts::Client::new(&aws_config(&runtime).await?);
    let account = sts.get_caller_identity().send().await?.account.unwrap_or_default();
    let sum: i32 = database(&runtime, "host:5432").await?.query_one("SELECT 1 + 2", &[]).await?.get(0);
    std::fs::write("results", format!("{} {account} {sum}", page.len()))?;
    runtime.start(axum::Router::new())?.drain().await;
    Ok(())
}"#;

const REPLY: &str = "<GetCallerIdentityResponse><GetCallerIdentityResult><Account>111122223333</Account>\
                     </GetCallerIdentityResult></GetCallerIdentityResponse>";

const CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=test
    openssl req -x509 $key -keyout api.key -out api.pem -subj /CN=api -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:api.test";

const SERVER: &str = "import http.server as h, ssl, sys
class Reply(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get('content-length', 0)))
        self.wfile.write(b'HTTP/1.0 200 OK\\r\\ncontent-length: %d\\r\\n\\r\\n%s' % (len(body), body))
    do_POST = do_GET
body = sys.argv[1].encode()
server = h.HTTPServer(('192.0.2.10', 443), Reply)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('api.pem', 'api.key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print('ready', flush=True)
server.serve_forever()";

#[test]
#[ignore = "builds the AWS SDK, and needs the registry, namespaces, openssl, Python and PostgreSQL"]
fn reqwest_the_aws_sdk_and_tokio_postgres_get_out_of_an_enclave_with_no_network() {
    let simulation = Simulation::with_manifest("egress: {allow: [api.test:443, host:5432]}");
    let guide = include_str!("../../../docs/guides/calling-out.md");
    let code = blocks(guide, "rust").concat() + MAIN;
    let page = format!("```toml\n{}```\n```rust\n{code}```", blocks(guide, "toml")[0]);
    let built = build(&simulation, "calling-out", &page, &["src/main.rs"]);

    namespace::enter("192.0.2.10 api.test").unwrap();
    output(shell(CERTIFICATES).current_dir(simulation.dir())).unwrap();
    let mut server = Command::new("python3");
    let _server =
        Process::start(server.args(["-c", SERVER, REPLY]).current_dir(simulation.dir())).unwrap();
    let _database = Postgres::start("app", &[]).unwrap();
    let mut run = vestibule("proxy");
    run.args(["run", "--simulate=sim", "--manifest=enclaver.yaml"]).current_dir(simulation.dir());
    for variable in [
        "SSL_CERT_FILE=ca.pem",
        "AWS_EC2_METADATA_DISABLED=true",
        "AWS_ENDPOINT_URL=https://api.test",
        "AWS_REGION=eu-west-1",
        "AWS_ACCESS_KEY_ID=a",
        "AWS_SECRET_ACCESS_KEY=b",
    ] {
        run.args(["--env", variable]);
    }
    output(run.arg("--").arg(built.join("calling-out"))).unwrap();
    let results = std::fs::read_to_string(simulation.file("results")).unwrap();
    assert_eq!(results, format!("{} 111122223333 3", REPLY.len()));
}
