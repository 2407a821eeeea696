//! The variables by which a launcher describes a simulation to the runtime and the supervisor.

/// The simulation's folder. The names of the others begin with this one.
pub const DIR_VARIABLE: &str = "VESTIBULE_SIMULATE";

/// `INDEX=HEX` pairs, between commas, that replace a simulated enclave's PCRs.
pub const PCRS_VARIABLE: &str = "VESTIBULE_SIMULATED_PCRS";

/// The ARN of a simulated parent's IAM role. If it is empty, the parent has none.
pub const ROLE_VARIABLE: &str = "VESTIBULE_SIMULATED_ROLE";

/// Set where a simulation's root is an image's own files, and not the machine's.
pub const IMAGE_VARIABLE: &str = "VESTIBULE_SIMULATED_IMAGE";
