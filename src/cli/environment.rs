//! `PTXSAN_OPTIONS`, turned into the flags that it stands for, so that no option is declared a second time.
//!
//! Settings are `name=value`, parted by colons. Quotes keep a colon in a value.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, Command};

pub const VARIABLE: &str = "PTXSAN_OPTIONS";

/// The flags for the command named `chosen`. A setting that only another command has is passed over.
pub fn flags(root: &Command, chosen: Option<&OsString>) -> Result<Vec<String>> {
    let Some((text, command)) = std::env::var_os(VARIABLE).zip(chosen.and_then(|name| root.find_subcommand(name)))
    else {
        return Ok(Vec::new());
    };
    text.to_str().context("it is not UTF-8").and_then(|text| translate(root, command, text)).context(VARIABLE)
}

fn translate(root: &Command, command: &Command, text: &str) -> Result<Vec<String>> {
    let mut flags: Vec<String> = Vec::new();
    for setting in split(text)?.iter().map(|setting| setting.trim()).filter(|setting| !setting.is_empty()) {
        let (name, value) = setting.split_once('=').unwrap_or((setting, "1"));
        let long = name.replace('_', "-");
        let Some(option) = find(command, &long) else {
            ensure!(root.get_subcommands().any(|other| find(other, &long).is_some()), "there is no option `{name}`");
            continue;
        };
        let flag = format!("--{long}");
        let takes_value = option.get_action().takes_values();
        let is_switch = !takes_value
            || (option.is_require_equals_set() && option.get_num_args().is_some_and(|range| range.min_values() == 0));
        match value {
            "1" | "true" | "yes" if is_switch => flags.push(flag),
            "0" | "false" | "no" if is_switch => flags.retain(|earlier| earlier.split('=').next() != Some(&flag)),
            _ if takes_value => flags.push(format!("{flag}={value}")),
            _ => bail!("`{name}` must be 0 or 1, not `{value}`"),
        }
    }
    Ok(flags)
}

fn find<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| option.get_long() == Some(long))
}

fn split(text: &str) -> Result<Vec<String>> {
    let (mut settings, mut setting, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match (c, quote) {
            ('\'' | '"', None) if setting.ends_with('=') => quote = Some(c),
            (':', None) => settings.push(std::mem::take(&mut setting)),
            _ if quote == Some(c) => quote = None,
            _ => setting.push(c),
        }
    }
    ensure!(quote.is_none(), "a quote is not closed");
    settings.push(setting);
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn flags_of(command: &str, text: &str) -> Result<String> {
        let root = crate::cli::Command::command();
        translate(&root, root.find_subcommand(command).unwrap(), text).map(|flags| flags.join(" "))
    }

    #[test]
    fn settings_become_flags() {
        assert_eq!(flags_of("launch", "recover=1:max_reports=1:").unwrap(), "--recover --max-reports=1");
        assert_eq!(flags_of("launch", "stats=1:stats=0:require_checked=1").unwrap(), "--require-checked");
        assert_eq!(flags_of("launch", "require_checked='ns::*'").unwrap(), "--require-checked=ns::*");
        assert_eq!(flags_of("instrument", "recover=1:max_reports=1").unwrap(), "--recover");
    }

    #[test]
    fn a_bad_setting_is_named() {
        assert_eq!(flags_of("launch", "recovr=1").unwrap_err().to_string(), "there is no option `recovr`");
        assert_eq!(flags_of("launch", "recover=2").unwrap_err().to_string(), "`recover` must be 0 or 1, not `2`");
    }
}
