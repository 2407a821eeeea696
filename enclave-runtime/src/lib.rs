//! Serves a tower service from an AWS Nitro Enclave, over attested TLS.
