//! Noticing that an HTTP/1 client has left while its request is being served.
//!
//! A client that closes and one that half-closes both send a FIN. Only a write tells them apart,
//! since a closed socket answers it with a reset. TLS 1.3 has a message that can be written at any
//! time. Other connections count as left once the app has nothing to write, as they do in nginx.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Shutdown, Tracker};

/// With a sweep's period, this is under a second.
const GRACE: Duration = Duration::from_millis(400);

/// Follows up on a client that has sent its FIN, and with `is_probed` has since been written to.
pub(super) fn follow_up(tracker: &Arc<Tracker>, is_probed: bool) {
    let moved = |tracker: &Tracker| (tracker.read.load(Relaxed), tracker.written.load(Relaxed));
    let before = moved(tracker);
    let tracker = Arc::downgrade(tracker);
    tokio::spawn(async move {
        tokio::time::sleep(GRACE).await;
        let Some(tracker) = Weak::upgrade(&tracker).filter(|it| it.waits_for_app()) else { return };
        if is_probed {
            tracker.schedule_client_check();
        } else if moved(&tracker) == before {
            tracker.shut_down(Shutdown::Abort);
        }
    });
}
