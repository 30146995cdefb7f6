//! Turns rustc's PTX of device-rt into the form that the instrumenter copies into every module.
//!
//! It has no comments and short names, since the driver or the CPU device reads it again each time. An empty line
//! follows the header and each item, and stands nowhere else.

fn continues_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// A function's name without its path, and a parameter's without its function's. The assembler refuses a clash.
fn shortened(word: &str) -> String {
    match (word.rsplit_once("_param_"), rustc_demangle::try_demangle(word)) {
        (Some((_, index)), _) => format!("arg{index}"),
        (None, Ok(path)) => format!("__ptxsan_rt_{}", format!("{path:#}").rsplit("::").next().unwrap_or_default()),
        (None, Err(_)) => word.into(),
    }
}

pub fn compact(ptx: &str) -> String {
    let (mut text, mut depth) = (String::new(), 0);
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        if code.is_empty() {
            continue;
        }
        let characters: Vec<char> = code.chars().collect();
        let words = characters.chunk_by(|&one, &next| continues_a_name(one) == continues_a_name(next));
        text.extend(words.map(|word| shortened(&String::from_iter(word))));
        text.push('\n');
        // Every kernel gets its own copy of the runtime, so the assembler must not unroll its loops. The pragma counts
        // only at the start of a loop's header, which Rust has no way to name.
        if code.starts_with("$L__BB") {
            text.push_str(".pragma \"nounroll\";\n");
        }
        depth = depth + code.matches('{').count() - code.matches('}').count();
        if depth == 0 && code.ends_with([';', '}']) || code.starts_with(".address_size") {
            text.push('\n');
        }
    }
    text.trim_end().to_owned() + "\n"
}
