//! The life of an enclave under `run`: launch, restart, drain and terminate.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::Signal;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use vestibule_manifest::Manifest;

use super::args::Run;
use super::example;
use super::proxy::ChildProxy;
use crate::backoff::Backoff;
use crate::cli::drain::drain;
use crate::cli::request::Target;
use crate::error::Error;
use crate::inputs::Inputs;
use crate::owner::{Signals, print_unblocked};

/// After its drain, a supervised program has ten seconds to exit, and then its last logs go out.
const EXIT_TIME: Duration = Duration::from_secs(15);

/// Where enclaves run. It has one at a time.
pub(super) trait Platform {
    /// It must not be cancelled.
    async fn launch(&mut self) -> Result<(), String>;

    /// Waits for the enclave's end, and gives its status if that is known here. It is cancel safe.
    async fn ended(&mut self) -> Option<u8>;

    /// Ends the enclave if it still runs.
    async fn terminate(&mut self) -> Result<(), String>;
}

/// Why the last enclave is gone.
enum End {
    Stopped,
    Died(Option<u8>),
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn keep(
    run: &Run,
    inputs: &Inputs,
    mut platform: impl Platform,
) -> Result<ExitCode, Error> {
    let mut signals = Signals::catch().map_err(Error::Signals)?;
    let proxy = ChildProxy::new(run);
    let mut proxy_ended = pin!(proxy.keep(inputs));
    let mut is_proxy_gone = false;
    let end = {
        let mut enclaves = pin!(keep_enclave(run, &mut platform, &proxy, &mut signals));
        let mut beside = pin!(announce_and_reload(run, &inputs.manifest, &proxy));
        loop {
            tokio::select! {
                biased;
                ended = &mut proxy_ended, if !is_proxy_gone => is_proxy_gone = ended.map(|()| true)?,
                end = &mut enclaves => break end,
                never = &mut beside => match never {},
            }
        }
    };
    // The proxy goes last: a drain's requests may need egress, and its slow clients their replies.
    proxy.stop();
    while !is_proxy_gone {
        tokio::select! {
            _ = &mut proxy_ended => is_proxy_gone = true,
            () = signals.next() => proxy.signal(Signal::KILL),
        }
    }
    Ok(match end? {
        End::Stopped => ExitCode::SUCCESS,
        End::Died(status) => status.or(proxy.program_status.get()).unwrap_or(1).into(),
    })
}

async fn keep_enclave(
    run: &Run,
    platform: &mut impl Platform,
    proxy: &ChildProxy,
    signals: &mut Signals,
) -> Result<End, Error> {
    // Arguments that the proxy refuses must not cost a launch.
    tokio::select! {
        _ = proxy.listeners.wait() => {}
        () = signals.next() => return Ok(End::Stopped),
    }
    platform.launch().await.map_err(Error::Launch)?;
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    let mut backoff = Backoff::default();
    loop {
        let status = tokio::select! {
            status = platform.ended() => status,
            () = signals.next() => return stop(run, platform, proxy, signals).await,
        };
        if run.simulation().is_none() && !*proxy.has_served.borrow() {
            tracing::warn!(
                "it was never ready; if no reason is logged, try it with --simulate DIR"
            );
        }
        if run.options.exit_with_program || run.simulation().is_some() {
            tracing::info!(status, "the enclave has ended");
            return Ok(End::Died(status));
        }
        let mut reason = "the enclave has ended".to_owned();
        loop {
            let pause = backoff.next_pause();
            tracing::warn!("{reason}; launching another in {pause:?}");
            tokio::select! {
                () = sleep(pause) => {}
                () = signals.next() => return Ok(End::Stopped),
            }
            match platform.launch().await {
                Ok(()) => break,
                Err(error) => reason = error,
            }
        }
    }
}

/// nitro-cli sends an enclave no signal, so it is drained first.
async fn stop(
    run: &Run,
    platform: &mut impl Platform,
    proxy: &ChildProxy,
    signals: &mut Signals,
) -> Result<End, Error> {
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    tracing::info!("draining the enclave; a second signal stops it at once");
    proxy.signal(Signal::USR1);
    let limits = run.options.limits;
    let timeout = limits.drain_timeout + EXIT_TIME;
    let drained = async {
        sleep(limits.drain_delay.unwrap_or_default()).await;
        drain(&Target { cid: Some(run.cid()), simulate: run.sockets(), timeout }).await
    };
    let drained = tokio::select! {
        drained = drained => drained,
        () = signals.next() => Ok(()),
    };
    platform.terminate().await.map_err(Error::Terminate)?;
    // One that is still booting cannot be reached, and has no client to lose.
    let had_clients = *proxy.has_served.borrow();
    drained.or_else(|error| if had_clients { Err(error) } else { Ok(()) }).map(|()| End::Stopped)
}

async fn announce_and_reload(run: &Run, manifest: &Manifest, proxy: &ChildProxy) -> Infallible {
    let announce = async {
        let listeners = proxy.listeners.wait().await;
        tracing::info!("listening: {}", listeners.trim_end().replace('\n', ", "));
        let _ = proxy.has_served.subscribe().wait_for(|&has_served| has_served).await;
        let example = run.simulation().and_then(|dir| example::command(dir, manifest, listeners));
        let _ = print_unblocked(format!("{listeners}{}ready\n", example.unwrap_or_default()));
    };
    let reload = async {
        // A simulation with nothing to reload ends with its terminal.
        let reloads = run.simulation().is_none() || run.options.gateway.is_some();
        let mut hangups = reloads.then(|| signal(SignalKind::hangup()))?.ok()?;
        loop {
            hangups.recv().await?;
            proxy.signal(Signal::HUP);
        }
    };
    let _: ((), Option<()>) = tokio::join!(announce, reload);
    pending().await
}
