//! What a build tells its caller while it runs.

/// Something that happened during a build or a measurement.
#[derive(Debug)]
pub enum Event<'a> {
    /// A stage begins, and the one before it is over.
    Stage {
        /// What it does, such as `writing the image`.
        name: &'a str,
        /// How many bytes it will get through.
        bytes: u64,
    },
    /// The stage got through this many more bytes.
    Advanced(u64),
    /// The image is built, but may not do what its author expects.
    Warning(&'a str),
}

pub(crate) type Observer<'a> = &'a mut dyn FnMut(Event<'_>);
