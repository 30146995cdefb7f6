//! What becomes of a launch that the executor could not finish: a sticky error, and data that says where it stopped.

use std::io::Write;

use ptxsan_executor::{Fault, FaultKind, ThreadGroup};

use super::function::KernelFunction;
use super::prelude::*;
use crate::work::Failure;

pub(super) fn failure(function: &KernelFunction, tag: u64, fault: Fault) -> Failure {
    let error = match &fault.kind {
        FaultKind::IllegalAddress(_) | FaultKind::StackOverflow => CUresult::ILLEGAL_ADDRESS,
        FaultKind::Misaligned(_) => CUresult::MISALIGNED_ADDRESS,
        FaultKind::InvalidAddressSpace(_) => CUresult::INVALID_ADDRESS_SPACE,
        FaultKind::InvalidPc(_) => CUresult::INVALID_PC,
        FaultKind::Unsupported(_) | FaultKind::InvalidSize { .. } => CUresult::ILLEGAL_INSTRUCTION,
        FaultKind::Deadlock | FaultKind::Timeout(_) => CUresult::LAUNCH_TIMEOUT,
        FaultKind::Assert(line, _) => {
            let _ = writeln!(std::io::stderr(), "{line}");
            CUresult::ASSERT
        }
        _ => CUresult::LAUNCH_FAILED,
    };
    let stopped = |ThreadGroup { activity, lines, threads, block, thread }| StoppedThreads {
        count: threads,
        first: ThreadLocation { block, thread, lines },
        activity: activity.to_string(),
    };
    let kernel = StoppedKernel {
        symbol: function.kernel().name.clone(),
        ptx: function.loaded.text().trim_end_matches('\0').into(),
        at_fault: ThreadLocation { block: fault.block, thread: fault.thread, lines: fault.lines },
        threads: fault.thread_groups.into_iter().map(stopped).collect(),
    };
    let is_deadlock = fault.kind == FaultKind::Deadlock;
    let assertion = if let FaultKind::Assert(_, message) = &fault.kind { Some(message.clone()) } else { None };
    (error, Box::new(DeviceFault { cause: fault.kind.to_string(), assertion, is_deadlock, tag, kernel: Some(kernel) }))
}
