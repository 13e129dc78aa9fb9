//! The PREVAIL verifier. Only the log parser is compiled without the `prevail` feature.

#[cfg(feature = "prevail")]
mod adapter;
#[cfg(feature = "prevail")]
mod claims;
#[cfg(feature = "prevail")]
mod limits;
pub(crate) mod log;
#[cfg(feature = "prevail")]
mod platform;

#[cfg(feature = "prevail")]
pub(crate) use adapter::start_verifier;
