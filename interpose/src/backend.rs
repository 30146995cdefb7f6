//! The driver behind the interposer, and the plan of the run, both found at the first call.

use std::sync::LazyLock;

use ptxsan_driver::{Driver, say};
use ptxsan_hooks::DriverTables;
use ptxsan_run_protocol::Plan;

pub struct Backend {
    pub plan: Plan,
    pub tables: DriverTables,
}

impl Backend {
    /// `None` if there is no driver to be had, which has then been said.
    pub fn get() -> Option<&'static Self> {
        static BACKEND: LazyLock<Option<Backend>> =
            LazyLock::new(|| Backend::load().inspect_err(|why| say(format_args!("{why}"))).ok());
        BACKEND.as_ref()
    }

    fn load() -> Result<Self, String> {
        let plan = Plan::inherited()?;
        let driver = match &plan.driver {
            None => {
                ptxsan_cpu_device::on_unsupported(crate::route::fail);
                ptxsan_cpu_device::driver()
            }
            // Its path has a slash, so the loader does not take it for us, though we share its soname.
            Some(path) => Driver::load_from(path).map_err(|error| error.to_string())?,
        };
        Ok(Self { plan, tables: DriverTables::new(driver) })
    }

    pub fn driver(&self) -> &Driver {
        &self.tables.legacy
    }
}
