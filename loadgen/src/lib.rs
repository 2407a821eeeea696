//! Measures how fast a service in an AWS Nitro Enclave is to reach.
