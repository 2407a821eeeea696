//! nginx as a web server that keeps all its files in one folder.

use std::path::Path;
use std::{fs, io};

/// What differs between one nginx and the next.
///
/// The rest is fixed: it stays in the foreground, logs errors to standard error, keeps no access
/// log, never retires a connection, and sends the folder's files as Debian's configuration does.
/// [`server`](Self::server) can override the last three. Relative paths start at the folder, but
/// not that of a Unix socket.
#[derive(Debug, Default, Clone, Copy)]
pub struct Nginx<'a> {
    /// The directives of its one `server` block, such as `listen 80; return 200 hello;`.
    pub server: &'a str,
    /// More directives for the `http` block, such as a `log_format`.
    pub http: &'a str,
    /// Runs a master and one worker, as in production. The worker is not root, and outlives a
    /// `SIGKILL` to the master. By default nginx is a single process.
    pub master_process: bool,
}

impl Nginx<'_> {
    /// Writes `NAME.conf` into `folder`, and returns the program and arguments that run it.
    pub fn configure(self, folder: &Path, name: &str) -> io::Result<[String; 7]> {
        let Self { server, http, master_process } = self;
        let master_process = if master_process { "on" } else { "off" };
        // The built-in paths are under /var/lib, which only root may write.
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path nginx-temp; "))
            .concat();
        let configuration = format!(
            "daemon off; master_process {master_process}; pid {name}.pid;
            events {{ worker_connections 4096; }}
            http {{
                sendfile on; tcp_nopush on; access_log off; keepalive_requests 10000000; root .;
                {temp_paths} {http}
                server {{ {server} }}
            }}"
        );
        let file = format!("{name}.conf");
        fs::write(folder.join(&file), configuration)?;
        let prefix = folder.display().to_string();
        Ok(["/usr/sbin/nginx", "-e", "stderr", "-p", &prefix, "-c", &file].map(str::to_owned))
    }
}
