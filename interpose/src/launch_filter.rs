//! Checking only some launches, as `--kernel-name`, `--launch-skip` and their like ask.
//!
//! A module has one copy of its variables, so the other launches must run the same code. They do so with the module's
//! link zeroed, which turns its checks off. That holds for every stream at once, so each switch waits for the context.
//! Graphs are replayed with all checks on.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ptxsan_hooks::{Call, Context, Status};
use ptxsan_host_rt::Module;
use ptxsan_run_protocol::{LaunchFilter, NameFilter};

pub struct Selection {
    names: NameFilter,
    /// Which of the launches that match the names are checked.
    window: std::ops::Range<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    matched: u64,
    off: Vec<SuspendedModule>,
}

/// A module whose checks are off.
struct SuspendedModule {
    context: Weak<Context>,
    module: Weak<Module>,
}

impl Selection {
    /// `None` if every launch is to be checked.
    pub fn of(filter: &LaunchFilter) -> Result<Option<Self>, String> {
        let end = if filter.count == 0 { u64::MAX } else { filter.skip.saturating_add(filter.count) };
        let selection = Self { names: filter.names()?, window: filter.skip..end, state: Mutex::default() };
        Ok((*filter != LaunchFilter::default()).then_some(selection))
    }

    /// Launches by `checked` if the launch is selected, and else as the program asked.
    pub fn launch(
        &self,
        call: &Call,
        context: &Arc<Context>,
        (module, symbol): (&Arc<Module>, &str),
        checked: impl FnOnce() -> Status,
    ) -> Status {
        if call.session.is_capturing() {
            return checked();
        }
        let state = &mut *self.state.lock();
        let named = self.names.includes(symbol);
        let selected = named && self.window.contains(&state.matched);
        state.matched += u64::from(named);
        let off = state.off.iter().position(|off| off.module.ptr_eq(&Arc::downgrade(module)));
        match (selected, off) {
            (true, Some(index)) => state.off.swap_remove(index).turn_on(call)?,
            (false, None) => {
                call.session.to_status(context.sanitizer.switch_checks(module, false))?;
                state.off.push(SuspendedModule { context: Arc::downgrade(context), module: Arc::downgrade(module) });
            }
            _ => {}
        }
        if selected {
            return checked();
        }
        if module.table().kernels.iter().any(|kernel| kernel.uses_heap && kernel.name == symbol) {
            context.sanitizer.expect_unchecked_heap_user();
        }
        call.forward()?;
        let flags = if named { "--launch-skip or --launch-count" } else { "--kernel-name or --kernel-name-exclude" };
        call.session.reporter().count_launch();
        call.session.reporter().unchecked(symbol, &format!("{flags} left launches of it out"));
        Ok(())
    }

    pub fn check_everything(&self, call: &Call) -> Status {
        if call.session.is_capturing() {
            return Ok(());
        }
        self.state.lock().off.drain(..).try_for_each(|off| off.turn_on(call))
    }
}

impl SuspendedModule {
    fn turn_on(self, call: &Call) -> Status {
        let Some((context, module)) = self.context.upgrade().zip(self.module.upgrade()) else { return Ok(()) };
        call.session.to_status(context.sanitizer.switch_checks(&module, true))
    }
}
