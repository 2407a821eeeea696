//! Whether to trust a document: a pure function of its bytes, a policy and a time.

mod cache;
mod chain;
pub(crate) mod policy;
pub(crate) mod refusal;
mod root;
pub(crate) mod verified;
pub(crate) mod verifier;
