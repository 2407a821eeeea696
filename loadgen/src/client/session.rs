//! One client's connection, kept alive and replaced when it is spent.

use std::sync::Arc;

use super::Target;
use super::connection::Connection;
use crate::load::Failure;

pub(super) struct Session {
    pub(super) target: Arc<Target>,
    connection: Option<Connection>,
}

impl Session {
    pub(super) fn new(target: Target) -> Self {
        Self { target: Arc::new(target), connection: None }
    }

    pub(super) async fn open(&mut self) -> Result<&mut Connection, Failure> {
        if let Some(connection) = &mut self.connection
            && !connection.is_usable().await
        {
            self.connection = None;
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            // Boxed, or the rare handshake would make every request's future kilobytes large.
            slot @ None => Ok(slot.insert(Box::pin(self.target.connect()).await?)),
        }
    }
}

/// A clone is another client: it shares the target, and has no connection yet.
impl Clone for Session {
    fn clone(&self) -> Self {
        Self { target: Arc::clone(&self.target), connection: None }
    }
}
