//! Reads enclaver.yaml manifests and decides their egress rules.
