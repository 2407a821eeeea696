//! Telling the parent why a start has failed. An enclave has no console, and ends with its program.
//!
//! Reasons go into the queue of logs. If the process exits before any parent has read that, it
//! first waits for one. Our own errors follow from the image and from what the parent sent, so they
//! are always told. The app's words may hold a secret, and need the manifest's `logs.forward`.

use std::fmt::Display;
use std::sync::{Mutex, Once};
use std::time::Duration;

use vestibule_manifest::{IMAGE_PATH, LINK_PORT, Manifest};
use vestibule_transport::{Address, QueuedStderr, lock};

use crate::config::Config;
use crate::platform::{Platform, is_enclave, sys};
use crate::{early_link, logs};

/// How long an exit waits for a proxy that is started by hand.
const PROXY_WAIT: Duration = Duration::from_secs(60);
/// A simulation that forwards no logs has printed its error, and waits only for a running proxy.
const SIMULATED_WAIT: Duration = Duration::from_millis(500);

static START: Mutex<Start> = Mutex::new(Start { parent: None, stage: Stage::Unknown });

struct Start {
    parent: Option<Parent>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The process may be a tool that only prepares the enclave.
    Unknown,
    Starting,
    Failed,
    Serving,
}

/// How to reach the parent, as far as the app has said so far.
#[derive(Clone)]
struct Parent {
    platform: Platform,
    cid: Option<u32>,
    forwards_logs: bool,
}

/// Watches for a failure before the app has described its runtime, by the image's own manifest.
pub(crate) fn watch_unconfigured() {
    let platform = if is_enclave() { Some(Platform::Nitro) } else { Platform::from_env() };
    if let Some(platform) = platform.filter(|_| lock(&START).parent.is_none()) {
        let forwards_logs = Manifest::load(IMAGE_PATH).is_ok_and(|image| image.forwards_logs());
        set_parent(Parent { platform, cid: None, forwards_logs });
    }
}

pub(crate) fn watch(Config { platform, cid, manifest, .. }: &Config) {
    let forwards_logs = manifest.forwards_logs();
    set_parent(Parent { platform: platform.clone(), cid: *cid, forwards_logs });
}

fn set_parent(parent: Parent) {
    lock(&START).parent = Some(parent);
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        sys::at_exit(wait_for_parent);
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report_app_failure("the app has panicked", panic);
            previous(panic);
            if cfg!(panic = "abort") {
                wait_for_parent();
            }
        }));
    });
}

/// From now on, an exit without having served is a failure.
pub(crate) fn mark_starting() {
    let mut start = lock(&START);
    if start.stage == Stage::Unknown {
        start.stage = Stage::Starting;
    }
}

/// From now on, only a manifest that forwards logs has the parent told of a panic.
pub(crate) fn mark_serving() {
    lock(&START).stage = Stage::Serving;
}

/// Reports an error of the runtime's or the supervisor's.
pub fn report_error(error: &impl Display) {
    logs::push_failure(&error.to_string());
    let mut start = lock(&START);
    if start.stage != Stage::Serving {
        start.stage = Stage::Failed;
    }
    // The proxy does not make it, and the exit takes a missing folder for a test that is over.
    if let Some(dir) = start.parent.as_ref().and_then(|parent| parent.platform.simulation()) {
        let _ = std::fs::create_dir_all(dir);
    }
}

/// Reports the app's own `words` if the manifest allows it, and else a `summary` if this is the start.
pub(crate) fn report_app_failure(summary: &str, words: &impl Display) {
    let start = lock(&START);
    let may_quote =
        logs::is_forwarding() || start.parent.as_ref().is_some_and(|it| it.forwards_logs);
    let is_starting = start.stage != Stage::Serving;
    drop(start);
    if may_quote {
        report_error(words);
    } else if is_starting {
        report_error(&format_args!(
            "{summary} during its start; for its own words, add `logs: {{forward: true}}` to the manifest"
        ));
    }
}

/// Reports that the app has given up, unless the reason has been reported.
pub(crate) fn report_unserved() {
    if lock(&START).stage == Stage::Starting {
        report_error(
            &"the app has ended before it served; to have its error forwarded, return that from \
              `serve_with`, or write it to `log_writer`",
        );
    }
}

extern "C" fn wait_for_parent() {
    if is_enclave() {
        report_unserved();
    }
    let parent = lock(&START).parent.take().filter(|_| logs::has_unread_failure());
    let Some(Parent { platform, cid, forwards_logs }) = parent else { return };
    let wait = match &platform {
        Platform::Simulated(dir) if !dir.exists() => return,
        Platform::Simulated(_) if !forwards_logs => SIMULATED_WAIT,
        _ => PROXY_WAIT,
    };
    let cid = cid.unwrap_or(platform.default_cid());
    let address = Address::Vsock { cid, port: LINK_PORT.into() };
    let Ok(Ok(listener)) = platform.open_network().map(|network| network.listen(&address)) else {
        return;
    };
    let _ = early_link::send_logs(listener, wait, || {
        if wait == PROXY_WAIT {
            QueuedStderr::print_last(format_args!("waiting up to {wait:?} to tell a proxy why"));
        }
    });
}
