//! Undoes, in a cubin of Triton's, LLVM's numbering of the lines of inline assembly.
//!
//! LLVM gives each line of a piece of assembly, unless it has a guard, a `.loc` one line further on, and the last of
//! these stays in force after the piece. Triton writes its loads that way, so they would be blamed on the lines below.
//!
//! A cubin's text has a blank line for each comment and `.loc`, so the pieces are told by their shape. LLVM's own
//! instructions have a tab before their operands. A piece has one blank line before it and two after it.

/// For each line of the stored text, how much too high its source line is.
pub(super) fn of(lines: &[&str]) -> Vec<u64> {
    let (mut drift, mut into_piece, mut blanks, mut was_assembly) = (0, 0, 0, false);
    let step = |line: &str| {
        if line.is_empty() {
            blanks += 1;
            return drift;
        }
        let is_assembly = !line.contains('\t') && !line.starts_with('$');
        if is_assembly && was_assembly && blanks < 2 {
            into_piece += 1;
            drift = if blanks == 1 { into_piece } else { drift };
        } else {
            into_piece = 0;
            // Any further blank line was a `.loc`.
            drift = if blanks > 2 * u32::from(was_assembly) + u32::from(is_assembly) { 0 } else { drift };
        }
        (blanks, was_assembly) = (0, is_assembly);
        drift
    };
    lines.iter().map(|line| line.trim()).map(step).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn drift_grows_within_a_piece_and_lasts_until_the_next_loc() {
        let text = "add \tx;|||mov a;||mov b;||mov c;|@p ld;|||add \ty;||@p ld;||||add \tz;|||@p st;";
        let lines: Vec<&str> = text.split('|').collect();
        let drifts = super::of(&lines).into_iter().zip(&lines).filter(|(_, line)| !line.is_empty());
        assert_eq!(drifts.map(|(drift, _)| drift).collect::<Vec<_>>(), [0, 0, 1, 2, 2, 2, 2, 0, 0]);
    }
}
