//! Sockets, a splicing relay and a multiplexed link for VSOCK.
