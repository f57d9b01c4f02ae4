//! The real binary, in real processes, under real signals.

mod bad_input;
mod children;
mod crowd;
mod disk;
mod empty_variables;
pub mod lock_workload;
mod lost_store;
pub mod permit_faults;
mod sharing;

/// Makes a test for each store out of a function that takes a site.
macro_rules! on_both_stores {
    ($($claim:ident,)*) => {$(
        mod $claim {
            use crate::support::site::Site;

            #[test]
            fn on_sqlite() {
                super::$claim(Site::sqlite());
            }

            #[test]
            fn on_dynamodb() {
                super::$claim(Site::dynamodb());
            }
        }
    )*};
}
pub(crate) use on_both_stores;
