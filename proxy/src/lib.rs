//! The parent instance's proxy for AWS Nitro Enclaves.
