//! Other systems have none of the defences in `linux.rs`. docs/children.md says what that costs.

use std::io;
use std::process::Command;
use std::time::Duration;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub struct Tripwire;

impl Tripwire {
    pub fn set_for(_: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }
}

pub struct Alarm;

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn ring_every(&self, _: Duration) -> io::Result<()> {
        Ok(())
    }
}
