//! The generated parts of a page of the docs.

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
