//! The smallest real service on enclave-runtime.
