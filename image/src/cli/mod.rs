//! The `vestibule-image` program.

mod args;
mod console;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{CommandFactory, Parser};
use vestibule_manifest::{Manifest, Supplied};

use self::args::{Args, Build, Command};
use self::console::Console;
use crate::{Boot, Error, Event, Image, Measurements, Recipe, Signer, least_memory_mib};

type Failure = Box<dyn std::error::Error>;

/// Runs the command line. The first argument is the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Err(failure) = run(Args::parse_from(args)) else {
        return ExitCode::SUCCESS;
    };
    console::note(format_args!("vestibule-image: {failure}"));
    match failure.downcast_ref::<Error>() {
        Some(error) if error.is_corrupt() || error.is_write() => ExitCode::FAILURE,
        _ => ExitCode::from(2),
    }
}

fn run(args: Args) -> Result<(), Failure> {
    let mut console = Console::new(args.quiet);
    let measurements = match args.command {
        Command::Build(build_args) => build(*build_args, &mut console)?,
        Command::Measure { file } => crate::measure(&file, &mut |e| console.show(e))?,
        Command::Policy { file, settings } => {
            let measurements = pin(&file, settings.as_deref(), &mut console)?;
            let text = if args.json { measurements.json() } else { measurements.policy() };
            return print(text.as_bytes());
        }
        Command::Completions { shell } => {
            // clap_complete panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "vestibule-image", &mut script);
            return print(&script);
        }
    };
    // On standard error, since scripts and policies read standard output as PCRs alone.
    if let Some(validity) = measurements.validity {
        console::note(format_args!("the signing certificate lets this image launch {validity}"));
        if let Err(outside) = validity.check(SystemTime::now()) {
            console.show(Event::Warning(&outside.to_string()));
        }
    }
    let text = if args.json { measurements.json() } else { measurements.to_string() };
    print(text.as_bytes())
}

fn print(bytes: &[u8]) -> Result<(), Failure> {
    let printed = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    Ok(printed.map_err(Error::write("the result".as_ref()))?)
}

fn build(args: Build, console: &mut Console) -> Result<Measurements, Failure> {
    let supervisor = args.supervise.clone().map(|file| file.map_or_else(our_init, Ok));
    let mut recipe = Recipe {
        boot: boot(&args)?,
        rootfs: args.rootfs.clone(),
        manifest: Manifest::load(&args.manifest)?,
        command: args.command.clone(),
        env: args.env.clone(),
        supervisor: supervisor.transpose()?,
        supervisor_options: args.supervisor_option.clone(),
        signer: None,
        policy: args.policy.clone().unwrap_or_else(|| policy_beside(&args.output)),
    };
    refuse_overwriting(&args, &recipe)?;
    if let Some((key, certificate)) = args.private_key.zip(args.signing_certificate) {
        recipe.signer = Some(Signer::from_files(&key, &certificate)?);
    }

    let measurements = recipe.build(&args.output, &mut |event| console.show(event))?;
    console.progress(format!("wrote {} and {}", args.output.display(), recipe.policy.display()));
    let memory = least_memory_mib(args.output.metadata()?.len());
    console.progress(format!("the enclave needs at least {memory} MiB, and what its program uses"));
    if recipe.manifest.has_settings() {
        console.progress(format!(
            "that policy refuses the enclave until it pins the settings: run \
             `vestibule-image policy {} --settings FILE`",
            args.output.display()
        ));
    }
    Ok(measurements)
}

/// The PCRs of an enclave that is launched from the image with these settings.
fn pin(
    file: &Path,
    settings: Option<&Path>,
    console: &mut Console,
) -> Result<Measurements, Failure> {
    let image = Image::open(file, &mut |event| console.show(event))?;
    let manifest = image.contents()?.manifest()?.unwrap_or_default();
    let supplied = settings.map(Supplied::load).transpose()?.unwrap_or_default();
    let measured = supplied.measured(&manifest).map_err(|error| match settings {
        Some(path) => format!("{}: {error}", path.display()),
        None => format!("{error}: give --settings FILE"),
    })?;
    Ok(image.measurements.with_settings(manifest.has_settings().then_some(&measured)))
}

/// Only `.eif` is dropped, since the `.1` of `app-1.1` is what tells it from `app-1.0`.
fn policy_beside(image: &Path) -> PathBuf {
    let is_eif = image.extension().is_some_and(|extension| extension == "eif");
    let mut name = OsString::from(if is_eif { image.with_extension("") } else { image.into() });
    name.push(".policy.yaml");
    name.into()
}

fn our_init() -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("vestibule-init"))
}

fn boot(args: &Build) -> Result<Boot, Failure> {
    let mut boot = match &args.kernel {
        Some(kernel) => Boot { kernel: kernel.clone(), init: our_init()?, ..Boot::default() },
        None => Boot::from_nitro_cli(&args.nitro_cli.clone().unwrap_or_default(), args.arch)?,
    };
    boot.init = args.init.clone().unwrap_or(boot.init);
    boot.modules.extend_from_slice(&args.module);
    boot.cmdline = args.cmdline.clone().or(boot.cmdline);
    boot.arch = args.arch.or(boot.arch);
    Ok(boot)
}

/// A mistyped output path must not replace a kernel or a signing key, or change the next build.
fn refuse_overwriting(args: &Build, recipe: &Recipe) -> Result<(), Failure> {
    let Recipe { boot, supervisor, policy, .. } = recipe;
    let inputs =
        [&args.rootfs, &args.manifest, &boot.kernel, &boot.init].into_iter().chain(supervisor);
    let inputs =
        inputs.chain(&boot.modules).chain(&args.private_key).chain(&args.signing_certificate);
    let mut taken: Vec<_> = inputs.filter_map(|input| input.canonicalize().ok()).collect();
    for output in [&args.output, policy] {
        let real = real_path(output)
            .map_err(|cause| format!("cannot write {}: {cause}", output.display()))?;
        if let Some(other) = taken.iter().find(|other| real.starts_with(other)) {
            let problem = format!("would overwrite or lie inside {}", other.display());
            return Err(format!("{} {problem}", output.display()).into());
        }
        taken.push(real);
    }
    Ok(())
}

/// Follows links in a path whose folder must exist, though the file need not.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|missing| {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
        Ok(Path::new(".").join(folder).canonicalize()?.join(name))
    })
}
