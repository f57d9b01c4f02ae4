//! The fleet protocol: a leader assigns keys, and workers take them with conditional writes.
//!
//! Safety rests on [`crate::tenancy`] and on the member's validity alone. An assignment is only advice, so
//! nothing under [`leader`], [`placement`] or [`view`] can give a lease two holders.

pub(crate) mod leader;
pub(crate) mod placement;
pub(crate) mod rows;
pub(crate) mod source;
pub(crate) mod view;
pub(crate) mod worker;
