//! The limit on a thread's stack, `CU_LIMIT_STACK_SIZE`.
//!
//! Checks make frames larger. So for a kernel whose stack the driver cannot size, such as a recursive one, the limit is
//! raised. The program still reads the value that it set.

use ptxsan_driver::CUlimit;
use ptxsan_instrument::StackGrowth;

use super::Sanitizer;
use crate::context::Entered;
use crate::error::{Result, driver_code};
use crate::report::Gap;

/// No thread can have more local memory.
const LARGEST: u64 = 512 << 10;
/// The least raise that is worth a try.
const LEAST_RAISE: u64 = 256;

#[derive(Default)]
pub(super) struct StackLimit {
    /// Enough for every kernel so far.
    growth: Option<StackGrowth>,
    raised: Option<Raised>,
}

#[derive(Clone, Copy)]
struct Raised {
    /// The limit as the program knows it, and as the driver does.
    own: u64,
    real: u64,
    growth: StackGrowth,
}

impl Sanitizer {
    /// Makes room for a kernel that is about to be used.
    pub(super) fn reserve_stack(&self, kernel: &ptxsan_instrument::Kernel) {
        let Some(needed) = kernel.stack_growth else { return };
        let mut limit = self.stack_limit.lock();
        let StackGrowth { factor, bytes } = limit.growth.unwrap_or(needed);
        limit.growth = Some(StackGrowth { factor: factor.max(needed.factor), bytes: bytes.max(needed.bytes) });
        drop(limit);
        self.raise_stack_limit();
    }

    /// Raises the driver's limit if that is due. The driver sets none during a capture, so then it is left to the
    /// graph's launch.
    pub(super) fn raise_stack_limit(&self) {
        let limit = &mut *self.stack_limit.lock();
        let Some(growth) = limit.growth.filter(|_| !self.runtime.is_capturing()) else { return };
        // It fails only after a sticky error, when nothing runs any more.
        let _ = self.context.enter().and_then(|entered| self.try_to_raise_stack(&entered, &mut limit.raised, growth));
    }

    fn try_to_raise_stack(&self, entered: &Entered, raised: &mut Option<Raised>, growth: StackGrowth) -> Result<()> {
        let real = entered.limit(CUlimit::STACK_SIZE)?;
        let own = match raised.filter(|raised| raised.real == real) {
            Some(raised) if raised.growth == growth => return Ok(()),
            Some(raised) => raised.own,
            None => real,
        };
        let mut raise =
            own.saturating_mul(growth.factor).saturating_add(growth.bytes).min(LARGEST).saturating_sub(real);
        // A GPU sets memory aside for every thread that it can hold, and may not have that much.
        while raise >= LEAST_RAISE {
            match entered.set_limit(CUlimit::STACK_SIZE, real + raise) {
                Ok(()) => break,
                Err(error) if driver_code(&error).is_sticky() => return Err(error),
                Err(_) => {
                    self.runtime.reporter.note_gap(Gap::StackNotEnlarged);
                    raise /= 2;
                }
            }
        }
        *raised = Some(Raised { own, real: entered.limit(CUlimit::STACK_SIZE)?, growth });
        Ok(())
    }

    /// The stack's limit as the program knows it, where the driver's is larger.
    pub fn stack_limit(&self) -> Option<u64> {
        let Raised { own, real, .. } = self.stack_limit.lock().raised?;
        (self.context.enter().ok()?.limit(CUlimit::STACK_SIZE).ok()? == real).then_some(own)
    }

    /// Call it once the program has set a limit.
    pub fn adopt_stack_limit(&self) {
        self.stack_limit.lock().raised = None;
        self.raise_stack_limit();
    }
}
