//! The stack of the code that a fault has interrupted, taken in the signal's handler.

use super::{Stack, trim};

impl Stack {
    /// From `instruction` outwards, and whether that is in a stream's host function. `None` if the driver or ptxsan itself
    /// was running there.
    pub(crate) fn interrupted_at(instruction: usize) -> Option<(Self, bool)> {
        let whole = Self::capture();
        let file = |address| Some(whole.loaded.iter().find_map(|object| object.locate(address))?.0.to_string_lossy());
        let is_ours = |address| file(address).is_some_and(|path| trim::is_cuda_library(&path));
        // The others are return addresses, which lie past their instructions. Python's interpreter is in no stack.
        let outwards = whole.returns.iter().copied().skip_while(|&address| address != instruction);
        let mut returns: Vec<usize> = outwards.collect();
        returns.first_mut().into_iter().for_each(|first| *first += 1);

        let is_libc = |address| file(address).is_some_and(|path| path.contains("/libc.so"));
        if returns.iter().copied().find(|&address| !is_libc(address)).is_some_and(is_ours) {
            return None;
        }
        // Below a stream's host function lies the driver, and perhaps a wait that has nothing to do with it.
        let own: Vec<usize> = returns.iter().copied().take_while(|&address| !is_ours(address)).collect();
        let is_host_function = own.len() < returns.len();
        Some((Self { returns: own.into(), ..whole.clone() }, is_host_function))
    }
}
