//! Other systems have none of the defences in `linux.rs`. docs/children.md says what that costs.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub fn own_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn own_signals() -> impl Iterator<Item = libc::c_int> {
    std::iter::empty()
}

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
