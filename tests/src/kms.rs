//! `kms DIR MANIFEST`: makes one call to the Rust API for each line of standard input, and prints
//! `ok` and the results in hex, or `error` and the reason.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use enclave_runtime::Manifest;
use enclave_runtime::kms::Kms;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn answer_calls(args: impl Iterator<Item = OsString>) -> ExitCode {
    let [_, dir, manifest] = &args.collect::<Vec<_>>()[..] else { return ExitCode::from(2) };
    let manifest = Manifest::load(manifest).expect("a manifest");
    let runtime = enclave_runtime::builder().simulate(dir).manifest(manifest);
    let runtime = runtime.boot::<axum::Router>().expect("a runtime");
    let kms = runtime.kms().expect("a `kms` block");
    println!("ready");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        if let Some(name) = line.strip_prefix("secret ") {
            println!("ok {}", hex::encode(runtime.secret(name).expect("a secret").expose()));
            continue;
        }
        match call(&kms, &line.split(' ').collect::<Vec<_>>()).await {
            Ok(results) => println!("ok {}", results.join(" ")),
            Err(error) => println!("error {error}"),
        }
    }
    ExitCode::SUCCESS
}

/// The words are `ACTION ARGUMENT [KEY [OPTION]...]`. Without a key, the first listed one is used.
async fn call(kms: &Kms, words: &[&str]) -> Result<Vec<String>, Box<dyn Error>> {
    let [action, argument, rest @ ..] = words else { return Err("too few words".into()) };
    let mut key = match rest.first() {
        Some(arn) => kms.key(arn)?,
        None => kms.keys().next().ok_or("no key is listed")?,
    };
    for option in rest.iter().skip(1) {
        key = match option.split_once('=').ok_or("an option is NAME=VALUE")? {
            ("grant", token) => key.with_grant_token(token),
            ("algorithm", algorithm) => key.with_algorithm(algorithm),
            (name, value) => key.with_context(name, value),
        };
    }
    let hex = |results: &[&[u8]]| results.iter().map(hex::encode).collect();
    Ok(match *action {
        "decrypt" => hex(&[key.decrypt(&hex::decode(argument)?).await?.expose()]),
        "derive" => hex(&[key.derive_shared_secret(&hex::decode(argument)?).await?.expose()]),
        "random" => hex(&[kms.generate_random(argument.parse()?).await?.expose()]),
        "data-key" => {
            let made = key.generate_data_key(argument.parse()?).await?;
            hex(&[made.plaintext.expose(), &made.ciphertext])
        }
        "key-pair" => {
            let made = key.generate_data_key_pair(argument).await?;
            hex(&[made.private_key.expose(), &made.private_key_ciphertext, &made.public_key])
        }
        "debug" => {
            let made = key.generate_data_key(argument.parse()?).await?;
            hex(&[format!("{made:?}").as_bytes()])
        }
        _ => return Err("no such action".into()),
    })
}
