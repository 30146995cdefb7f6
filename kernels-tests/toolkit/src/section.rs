//! The generated parts of a page of the docs.

use std::fmt;

/// A Markdown table. Its first line is its head.
pub struct Table {
    /// That of its section in the docs.
    pub name: &'static str,
    /// The cells of each line.
    pub lines: Vec<Vec<String>>,
}

impl Table {
    /// A table with only its head.
    pub fn new(name: &'static str, head: &[&str]) -> Self {
        Self { name, lines: vec![head.iter().map(|cell| (*cell).into()).collect()] }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = |column: usize| self.lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.lines[0].len()).map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for line in [&self.lines[0], &rule].into_iter().chain(&self.lines[1..]) {
            line.iter().zip(&widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// `page`, with `contents` between its lines `<!-- NAME -->` and `<!-- end -->`. A page without them is left as it is.
pub fn with_section(page: &str, name: &str, contents: &str) -> String {
    let start = format!("<!-- {name} -->\n");
    let Some((before, rest)) = page.split_once(&start) else { return page.into() };
    let end = rest.find("<!-- end -->").unwrap_or_else(|| panic!("the section `{name}` has no end"));
    format!("{before}{start}\n{contents}\n{}", &rest[end..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn replaces_only_the_named_section() {
        let page = "<!-- a -->\n1\n<!-- end -->\n<!-- b -->\n2\n<!-- end -->\n";
        assert_eq!(super::with_section(page, "a", "3\n"), page.replace("1\n", "\n3\n\n"));
    }
}
