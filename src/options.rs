//! What a library user may choose.

use std::time::Duration;

use ptxsan_host_rt::{Checks, Error, LeakCheck, Result, Settings, Tool};

/// Where kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU if there is one, and else the CPU device.
    #[default]
    Auto,
    /// The first GPU.
    Gpu,
    /// The CPU device, which executes PTX on the host's cores.
    Cpu,
}

impl DeviceChoice {
    /// What it comes to when these tools are asked for.
    #[doc(hidden)]
    pub fn for_tools(self, tools: &[Tool]) -> Result<Self> {
        match (self, Tool::needing_cpu_device(tools)) {
            (_, None) => Ok(self),
            (Self::Gpu, Some(tool)) => {
                Err(Error::Invalid(format!("the tool `{tool}` runs on the CPU device only; a GPU has memcheck")))
            }
            (_, Some(_)) => Ok(Self::Cpu),
        }
    }
}

/// How a [`Device`](crate::Device) checks. Start from the default, and chain what differs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) device: DeviceChoice,
    pub(crate) ordinal: u32,
    pub(crate) settings: Settings,
    pub(crate) suppressions: String,
    pub(crate) tools: Vec<Tool>,
    pub(crate) leak_check: LeakCheck,
}

impl Default for Options {
    fn default() -> Self {
        let settings = Settings { recover: true, ..Settings::default() };
        Self {
            device: DeviceChoice::Auto,
            ordinal: 0,
            settings,
            suppressions: String::new(),
            tools: Vec::new(),
            leak_check: LeakCheck::Full,
        }
    }
}

impl Options {
    /// Where kernels run. The default is [`DeviceChoice::Auto`].
    pub fn device(self, device: DeviceChoice) -> Self {
        Self { device, ..self }
    }

    /// Which of several such devices, as CUDA numbers them. The default is 0.
    pub fn ordinal(self, ordinal: u32) -> Self {
        Self { ordinal, ..self }
    }

    /// Which tools run, as `--tool` chooses them. The default is all that the device has. Any but
    /// [`Tool::Memcheck`] takes the CPU device.
    pub fn tools(self, tools: &[Tool]) -> Self {
        Self { tools: tools.into(), ..self }
    }

    /// What the leaks that [`Device::leaks`](crate::Device::leaks) finds count as. The default is [`LeakCheck::Full`],
    /// since the library looks for them only when it is asked.
    pub fn leak_check(self, leak_check: LeakCheck) -> Self {
        Self { leak_check, ..self }
    }

    /// How device code is checked. The default is [`Checks::Inline`].
    pub fn checks(mut self, checks: Checks) -> Self {
        self.settings.checks = checks;
        self
    }

    /// Whether a kernel skips a bad access and goes on, which is the default.
    ///
    /// If not, it traps at its first fault. As on any GPU, that ruins CUDA for the whole process.
    pub fn recover(mut self, recover: bool) -> Self {
        self.settings.recover = recover;
        self
    }

    /// The most distinct faults that one launch can report, from 1. The default is 64.
    pub fn max_reports(mut self, slots: u32) -> Self {
        self.settings.max_reports = slots;
        self
    }

    /// The least redzone on each side of an allocation. The default is 512 bytes.
    pub fn padding(mut self, bytes: u64) -> Self {
        self.settings.padding = bytes;
        self
    }

    /// The most freed memory that is held back, so that a use of it is caught. The default is 256 MiB.
    pub fn quarantine(mut self, bytes: u64) -> Self {
        self.settings.quarantine = bytes;
        self
    }

    /// How long one kernel may run on the CPU device. Past it, the launch fails with an error that says where the
    /// threads were, and the device is of no more use. The default is no limit, and a GPU has none.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Whether a long run shows a status line, when standard error is a terminal. The default is no.
    pub fn progress(mut self, show: bool) -> Self {
        self.settings.shows_progress = show;
        self
    }

    /// The text of a suppression file: `KIND:GLOB` or `*:GLOB` a line, or compute-sanitizer's XML.
    pub fn suppressions(self, text: &str) -> Self {
        Self { suppressions: text.into(), ..self }
    }
}
