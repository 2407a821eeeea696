//! One client's connection, kept alive and replaced when it closes.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::Target;
use super::connection::Connection;
use crate::load::Failure;

pub(super) struct Session {
    target: Arc<Target>,
    connection: Option<Connection>,
    /// The newest HTTP/2 connection of this session and its siblings.
    shared: Arc<Mutex<Option<Connection>>>,
}

impl Session {
    pub(super) fn new(target: Arc<Target>) -> Self {
        Self { target, connection: None, shared: Arc::default() }
    }

    /// A session whose requests go on this one's connections, if those are HTTP/2.
    pub(super) fn sibling(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), ..self.clone() }
    }

    pub(super) async fn open(&mut self) -> Result<&mut Connection, Failure> {
        discard_if_closed(&mut self.connection).await;
        match &mut self.connection {
            Some(connection) => Ok(connection),
            // Boxed, or the rare handshake would make every request's future kilobytes large.
            slot @ None => Ok(slot.insert(Box::pin(join(&self.target, &self.shared)).await?)),
        }
    }

    /// A new connection, which the session does not keep.
    pub(super) async fn open_once(&mut self) -> Result<Connection, Failure> {
        Box::pin(self.target.connect()).await
    }
}

/// A clone is another client: it shares the target, and has no connection yet.
impl Clone for Session {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.target))
    }
}

/// The connection that a sibling has opened, or else a new one.
async fn join(target: &Target, shared: &Mutex<Option<Connection>>) -> Result<Connection, Failure> {
    let mut shared = shared.lock().await;
    discard_if_closed(&mut shared).await;
    if let Some(connection) = shared.as_ref().and_then(Connection::share) {
        return Ok(connection);
    }
    let connection = target.connect().await?;
    *shared = connection.share();
    Ok(connection)
}

async fn discard_if_closed(slot: &mut Option<Connection>) {
    if let Some(connection) = slot
        && !connection.is_usable().await
    {
        *slot = None;
    }
}
