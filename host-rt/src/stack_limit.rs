//! The limit on a thread's stack. Checks make frames larger, so the driver's is raised above the one that the program
//! knows, once it has a kernel whose stack the driver cannot size itself.

use ptxsan_driver::CUlimit;
use ptxsan_instrument::StackGrowth;

use crate::{DriverCall, Entered, Result, Sanitizer};

/// No thread can have more local memory.
const LARGEST: u64 = 512 << 10;
/// The least raise that is worth a try.
const LEAST_RAISE: u64 = 256;

#[derive(Default)]
pub(crate) struct StackLimit {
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

fn driver_limit(entered: &Entered) -> Result<u64> {
    let mut limit = 0;
    // SAFETY: the result is valid for a write.
    unsafe { entered.driver().cuCtxGetLimit(&mut limit, CUlimit::STACK_SIZE) }.of("cuCtxGetLimit")?;
    Ok(limit as u64)
}

impl Sanitizer {
    /// Makes room for a kernel that is about to be used.
    pub(crate) fn expect_stack(&self, kernel: &ptxsan_instrument::Kernel) {
        let Some(needed) = kernel.stack_growth else { return };
        let mut limit = self.stack_limit.lock();
        let StackGrowth { factor, bytes } = limit.growth.unwrap_or(needed);
        limit.growth = Some(StackGrowth { factor: factor.max(needed.factor), bytes: bytes.max(needed.bytes) });
        drop(limit);
        self.ready_stack();
    }

    /// Raises the driver's limit if that is due. The driver sets none during a capture, so then it is left to the
    /// graph's launch.
    pub(crate) fn ready_stack(&self) {
        let limit = &mut *self.stack_limit.lock();
        let Some(growth) = limit.growth.filter(|_| !self.heap.is_capturing()) else { return };
        // It fails only in a ruined context, where nothing runs any more.
        let _ = self.context.enter().and_then(|entered| self.raise_stack(&entered, &mut limit.raised, growth));
    }

    fn raise_stack(&self, entered: &Entered, raised: &mut Option<Raised>, growth: StackGrowth) -> Result<()> {
        let real = driver_limit(entered)?;
        let own = match raised.filter(|raised| raised.real == real) {
            Some(raised) if raised.growth == growth => return Ok(()),
            Some(raised) => raised.own,
            None => real,
        };
        let mut raise =
            own.saturating_mul(growth.factor).saturating_add(growth.bytes).min(LARGEST).saturating_sub(real);
        // A GPU sets memory aside for every thread that it can hold, and may not have that much.
        while raise >= LEAST_RAISE {
            // SAFETY: the call takes no pointer.
            match unsafe { entered.driver().cuCtxSetLimit(CUlimit::STACK_SIZE, (real + raise) as usize) }
                .of("cuCtxSetLimit")
            {
                Ok(()) => break,
                Err(error) if crate::driver_code(&error).is_sticky() => return Err(error),
                Err(_) => {
                    let reason = "the stack could not be given all the room that checks may take, so a deep recursion may overflow it";
                    self.heap.reporter().unchecked_call("cuCtxSetLimit", reason);
                    raise /= 2;
                }
            }
        }
        *raised = Some(Raised { own, real: driver_limit(entered)?, growth });
        Ok(())
    }

    /// The stack's limit as the program knows it, where the driver's is larger.
    pub fn stack_limit(&self) -> Option<u64> {
        let Raised { own, real, .. } = self.stack_limit.lock().raised?;
        (driver_limit(&self.context.enter().ok()?).ok()? == real).then_some(own)
    }

    /// Call it once the program has set a limit.
    pub fn adopt_stack_limit(&self) {
        self.stack_limit.lock().raised = None;
        self.ready_stack();
    }
}
